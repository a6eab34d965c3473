//! Weights that stay in their file: their results, what is read of them, and reads that fail.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tensor_ir::op::{self, Function};
use tensor_ir::{Bytes, DType, Device, Error, ErrorKind, Graph, Op, Program, Reader, Result, StoredWeight, Symbol};
use tensor_ir::{TensorSpec, Usage, Value};

const WIDTH: usize = 256;
const MOST_TOKENS: usize = 512;

/// Stands in for a file, and notes what is read.
#[derive(Default)]
struct Disk {
    /// Each read's weight and range.
    reads: Mutex<Vec<(usize, Range<usize>)>>,
    is_broken: AtomicBool,
}

impl Disk {
    fn reader(self: &Arc<Self>, weight: usize, bytes: Bytes) -> Reader {
        let disk = Arc::clone(self);
        Reader::new(bytes.len(), move |range, buffer| {
            // As a direct read does, it puts the bytes at an odd place, and spoils the buffer around them.
            buffer.fill(0xff);
            if disk.is_broken.load(Ordering::Relaxed) {
                return Err(Error::new(ErrorKind::Failed, "the disk is broken"));
            }
            let start = range.start % 4096 + 2;
            buffer[start..][..range.len()].copy_from_slice(&bytes[range.clone()]);
            disk.reads.lock().unwrap().push((weight, range));
            Ok(start)
        })
    }

    fn take_reads(&self) -> Vec<(usize, Range<usize>)> {
        std::mem::take(&mut self.reads.lock().unwrap())
    }
}

/// A graph with random weights, whose inputs have a row for each token.
struct Model {
    graph: Graph,
    tokens: Symbol,
    weights: Vec<(TensorSpec, Bytes)>,
}

impl Model {
    /// `build` adds the inputs and the ops, and gives the output.
    fn new(build: impl FnOnce(&mut Graph, Symbol) -> Result<Value>) -> Self {
        let mut graph = Graph::new();
        let tokens = graph.symbol(MOST_TOKENS).unwrap();
        let output = build(&mut graph, tokens).unwrap();
        graph.output(output).unwrap();
        let mut rng = Rng::with_seed(1);
        let mut fill = |spec: TensorSpec| {
            // Ternary values of one size make Q2_0's blocks pair up.
            let value = |_| f32::from(rng.i8(-1..=1)) / 16.0;
            let values: Vec<f32> = (0..spec.ty().rows.bound() * spec.ty().cols).map(value).collect();
            (spec, brisq_quant::encode_to_vec(spec.ty().dtype, &values).unwrap().into())
        };
        let weights = graph.tensors().map(|(_, spec)| fill(spec)).collect();
        Self { graph, tokens, weights }
    }

    fn uploaded(&self) -> Program {
        let device = open();
        let upload = |(spec, bytes): &(TensorSpec, Bytes)| device.upload(spec, bytes.clone()).unwrap();
        device.compile(&self.graph, &Vec::from_iter(self.weights.iter().map(upload))).unwrap()
    }

    /// `configure` starts from a weight of which nothing is kept, and that is preloaded.
    fn streamed(&self, disk: &Arc<Disk>, configure: impl Fn(&TensorSpec, &mut StoredWeight)) -> Program {
        let device = open();
        let mut tensors = Vec::new();
        for (index, (spec, bytes)) in self.weights.iter().enumerate() {
            let mut weight = StoredWeight::new(disk.reader(index, bytes.clone()), 0);
            weight.preload = true;
            configure(spec, &mut weight);
            tensors.push(device.stream(spec, weight).unwrap());
        }
        device.compile(&self.graph, &tensors).unwrap()
    }

    /// Gives the output's bits for the ids of the first input.
    fn run(&self, program: &mut Program, ids: &[u32]) -> Result<Vec<u32>> {
        let input = self.graph.inputs().next().unwrap();
        program.set(self.tokens, ids.len() / self.graph.ty(input).cols)?;
        program.input(input)?.copy_from_slice(ids);
        program.run()?;
        Ok(program.output(self.graph.outputs()[0])?.to_vec())
    }
}

fn open() -> Device {
    brisq_cpu::plugin().open(0, &[("threads", "2")]).unwrap()
}

fn keep_share(spec: &TensorSpec, weight: &mut StoredWeight, share: f64) {
    weight.resident_bytes = (spec.ty().bytes() as f64 * share) as u64;
}

/// Tokens below `VOCABULARY` go through two tables, three layers of experts, and an output that is tied to a table.
fn language_model(dtype: DType) -> Model {
    const EXPERTS: usize = 12;
    Model::new(|graph, tokens| {
        let ids = graph.input(DType::I32, tokens, 1)?;
        let tied = graph.weight(dtype, VOCABULARY as usize, WIDTH)?;
        let table = graph.weight(dtype, VOCABULARY as usize, WIDTH)?;
        let rows = [graph.add(Op::Gather, &[tied, ids])?, graph.add(Op::Gather, &[table, ids])?];
        let mut x = graph.add(Op::Add, &rows)?;
        for _ in 0..3 {
            let router = graph.weight(DType::F32, EXPERTS, WIDTH)?;
            let scores = graph.add(Op::MatMul, &[x, router])?;
            let chosen = graph.add(op::TopK::new(3), &[scores])?;
            let mut experts = |x, weight: Option<Value>| {
                let weight = weight.map_or_else(|| graph.weight(dtype, EXPERTS * WIDTH, WIDTH), Ok)?;
                Result::Ok((graph.add(op::ExpertMatMul::new(EXPERTS), &[x, weight, chosen])?, weight))
            };
            // One weight comes twice in a stage, and again in a later one.
            let (gate, repeated) = experts(x, None)?;
            let (up, _) = experts(x, Some(repeated))?;
            let (down, _) = experts(gate, None)?;
            let (again, _) = experts(down, Some(repeated))?;
            let gated = graph.add(op::Gated::new(Function::Silu), &[again, up])?;
            let mixed = graph.add(op::MixExperts::new(true), &[gated, scores, chosen])?;
            x = graph.add(Op::Add, &[x, mixed])?;
        }
        graph.add(Op::MatMul, &[x, tied])
    })
}

/// Its last strip is partly empty, and in F32 it takes several pieces.
const VOCABULARY: u32 = 2100;

fn random_tokens(rng: &mut Rng, count: usize) -> Vec<u32> {
    (0..count).map(|_| rng.u32(0..VOCABULARY)).collect()
}

#[test]
fn the_bits_are_those_of_uploaded_weights_with_any_memory() {
    for dtype in [DType::F32, DType::Q1_0, DType::Q2_0, DType::Q8_0] {
        let model = language_model(dtype);
        let mut rng = Rng::with_seed(2);
        let batches = [1, 40, 0, 1, 1, 150, 3, 1].map(|count| random_tokens(&mut rng, count));
        let mut uploaded = model.uploaded();
        let expected = batches.each_ref().map(|ids| model.run(&mut uploaded, ids).unwrap());
        assert!(expected.iter().flatten().all(|&bits| f32::from_bits(bits).is_finite()));

        for (share, transit_bytes, keeps_routers) in
            [(0.0, 0, false), (0.0, 0, true), (0.5, 9 << 20, true), (1.0, 0, true)]
        {
            let mut streamed = model.streamed(&Arc::default(), |spec, weight| {
                let is_router = spec.ty().rows.bound() < WIDTH;
                keep_share(spec, weight, if is_router && keeps_routers { 1.0 } else { share });
                weight.transit_bytes = transit_bytes;
                weight.preload = false;
            });
            for (index, (ids, expected)) in batches.iter().zip(&expected).enumerate() {
                assert!(model.run(&mut streamed, ids).unwrap() == *expected, "{dtype}, {share} kept, batch {index}");
                if index == 4 {
                    streamed.release_memory().unwrap();
                }
            }
        }
    }
}

/// A lone token reads several strips side by side, in runs that here end unevenly and cross from expert to expert.
#[test]
fn a_lone_token_gets_the_bits_that_it_gets_in_a_batch() {
    const EXPERTS: usize = 7;
    const ROWS: usize = 13 * 64 - 5;
    for dtype in [DType::Q1_0, DType::Q2_0, DType::Q4_0, DType::Q8_0] {
        let model = Model::new(|graph, tokens| {
            let chosen = graph.input(DType::I32, tokens, 5)?;
            let table = graph.weight(DType::F32, EXPERTS, WIDTH)?;
            // Each expert has an input of its own here, and all share one below.
            let own = graph.add(Op::Gather, &[table, chosen])?;
            let experts = graph.weight(dtype, EXPERTS * ROWS, WIDTH)?;
            let of_own = graph.add(op::ExpertMatMul::new(EXPERTS), &[own, experts, chosen])?;
            let experts = graph.weight(dtype, EXPERTS * ROWS, 5 * WIDTH)?;
            let of_shared = graph.add(op::ExpertMatMul::new(EXPERTS), &[own, experts, chosen])?;
            let matrix = graph.weight(dtype, 5 * ROWS, 5 * WIDTH)?;
            let dense = graph.add(Op::MatMul, &[own, matrix])?;
            let of_experts = graph.add(Op::Add, &[of_own, of_shared])?;
            graph.add(Op::Add, &[of_experts, dense])
        });
        // The last token takes an expert twice.
        let tokens = [[6, 0, 3, 1, 4], [1, 2, 3, 5, 6], [2, 5, 2, 0, 1]];
        let uploaded = model.uploaded();
        let cached = model.streamed(&Arc::default(), |spec, weight| keep_share(spec, weight, 1.0));
        for mut program in [uploaded, cached] {
            let batch = model.run(&mut program, tokens.repeat(8).as_flattened()).unwrap();
            for (ids, expected) in tokens.iter().zip(batch.chunks(5 * ROWS)) {
                assert!(model.run(&mut program, ids).unwrap() == expected, "{dtype}, {ids:?}");
            }
        }
    }
}

#[test]
fn a_read_that_fails_is_an_error_and_leaves_no_wrong_piece_behind() {
    let model = language_model(DType::Q8_0);
    let ids = random_tokens(&mut Rng::with_seed(3), 20);
    let expected = model.run(&mut model.uploaded(), &ids).unwrap();
    // Either the experts are read, or the tables.
    for streams_experts in [true, false] {
        let disk = Arc::<Disk>::default();
        let mut program = model.streamed(&disk, |spec, weight| {
            let is_experts = matches!(spec.usage(), Usage::Matrices(2..));
            keep_share(spec, weight, if is_experts == streams_experts { 0.3 } else { 1.0 });
        });
        for _ in 0..3 {
            disk.is_broken.store(true, Ordering::Relaxed);
            assert_eq!(model.run(&mut program, &ids).unwrap_err().to_string(), "the disk is broken");
            disk.is_broken.store(false, Ordering::Relaxed);
            // A read that began while the disk was broken may still fail a run.
            let mut outcomes = (0..8).map(|_| model.run(&mut program, &ids));
            assert!(outcomes.find_map(Result::ok).unwrap() == expected);
        }
    }
}

const EXPERTS: usize = 64;
const CHOICES: usize = 4;

/// One weight of experts, which the input chooses. Each is one piece.
fn chosen_experts() -> Model {
    Model::new(|graph, tokens| {
        let ids = graph.input(DType::I32, tokens, CHOICES)?;
        let x = graph.input(DType::F32, tokens, WIDTH)?;
        let experts = graph.weight(DType::Q8_0, EXPERTS * 64, WIDTH)?;
        graph.add(op::ExpertMatMul::new(EXPERTS), &[x, experts, ids])
    })
}

fn experts_read(disk: &Disk) -> Vec<usize> {
    let mut experts = Vec::from_iter(disk.take_reads().into_iter().map(|(_, range)| range.start / range.len()));
    experts.sort_unstable();
    experts
}

/// One token's choices by Zipf's law: an expert's chance falls as one over its place in `ranking`.
fn skewed_choices(rng: &mut Rng, ranking: &[u32]) -> Vec<u32> {
    let mut chosen = Vec::new();
    while chosen.len() < CHOICES {
        let place = rng.usize(0..ranking.len());
        if rng.usize(0..=place) == 0 && !chosen.contains(&ranking[place]) {
            chosen.push(ranking[place]);
        }
    }
    chosen
}

/// The misses of a cache that always drops the expert that was used longest ago.
fn misses_by_recency(choices: &[u32], slots: usize) -> usize {
    let mut cache: Vec<u32> = Vec::new();
    let mut misses = 0;
    for &id in choices {
        misses += usize::from(!cache.contains(&id));
        cache.retain(|&other| other != id);
        cache.insert(0, id);
        cache.truncate(slots);
    }
    misses
}

#[test]
fn the_favourites_of_skewed_routing_stay_in_memory_and_follow_a_new_topic() {
    const SLOTS: usize = EXPERTS / 4;
    let model = chosen_experts();
    let disk = Arc::<Disk>::default();
    let mut program = model.streamed(&disk, |spec, weight| keep_share(spec, weight, 0.25));
    let mut rng = Rng::with_seed(4);
    let mut ranking = Vec::from_iter(0..EXPERTS as u32);
    for _topic in 0..3 {
        rng.shuffle(&mut ranking);
        let mut generate = |count: usize| {
            let tokens = Vec::from_iter((0..count).map(|_| skewed_choices(&mut rng, &ranking)));
            for choices in &tokens {
                model.run(&mut program, choices).unwrap();
            }
            (tokens.concat(), experts_read(&disk).len())
        };
        generate(400);
        let (choices, misses) = generate(1000);
        // No policy that can't see the future beats keeping the likeliest experts for good.
        let fewest = choices.iter().filter(|id| !ranking[..SLOTS].contains(id)).count();
        let by_recency = misses_by_recency(&choices, SLOTS);
        assert!(misses * 100 <= fewest * 108 && misses * 100 <= by_recency * 85, "{misses}, {fewest}, {by_recency}");
    }

    // A prompt that takes every expert doesn't push the favourites out.
    model.run(&mut program, &Vec::from_iter((0..2 * EXPERTS as u32).map(|id| id % EXPERTS as u32))).unwrap();
    disk.take_reads();
    model.run(&mut program, &ranking[..CHOICES]).unwrap();
    assert_eq!(experts_read(&disk), [0; 0]);
}

#[test]
fn a_batch_reads_each_missing_expert_once() {
    let model = chosen_experts();
    let disk = Arc::<Disk>::default();
    let mut program = model.streamed(&disk, |spec, weight| keep_share(spec, weight, 0.25));
    let kept = experts_read(&disk);
    assert_eq!(kept.len(), EXPERTS / 4);
    // The last expert has more rows than a kernel takes at once, and the one before it has none.
    let last = EXPERTS as u32 - 1;
    let ids =
        Vec::from_iter((0..MOST_TOKENS as u32).flat_map(|token| [token % 20, 20 + token % 21, 41 + token % 21, last]));
    model.run(&mut program, &ids).unwrap();
    let missing = Vec::from_iter((0..EXPERTS).filter(|&expert| !kept.contains(&expert) && expert != EXPERTS - 2));
    assert_eq!(experts_read(&disk), missing);
    assert_eq!(model.run(&mut program, &[0, 1, 2, EXPERTS as u32]).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn experts_that_fit_are_read_when_the_model_is_idle_and_again_only_on_demand() {
    let model = chosen_experts();
    let disk = Arc::<Disk>::default();
    let mut program = model.streamed(&disk, |spec, weight| {
        keep_share(spec, weight, 1.0);
        weight.preload = false;
    });
    model.run(&mut program, &[9, 40, 3, 63]).unwrap();
    let is_full = (0..6000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        disk.reads.lock().unwrap().len() >= EXPERTS
    });
    assert!(is_full);
    model.run(&mut program, &[5, 6, 7, 8]).unwrap();
    assert_eq!(experts_read(&disk), Vec::from_iter(0..EXPERTS));

    program.release_memory().unwrap();
    for _ in 0..2 {
        model.run(&mut program, &[5, 6, 7, 8]).unwrap();
    }
    assert_eq!(experts_read(&disk), [5, 6, 7, 8]);
}

#[test]
fn a_table_is_read_by_row() {
    let model = Model::new(|graph, tokens| {
        let ids = graph.input(DType::I32, tokens, 2)?;
        let table = graph.weight(DType::F16, 100, WIDTH)?;
        graph.add(Op::Gather, &[table, ids])
    });
    let disk = Arc::<Disk>::default();
    let mut program = model.streamed(&disk, |_, _| {});
    assert_eq!(model.run(&mut program, &[99, 7]).unwrap(), model.run(&mut model.uploaded(), &[99, 7]).unwrap());
    assert_eq!(disk.take_reads(), [99, 7].map(|row| (0, row * 2 * WIDTH..(row + 1) * 2 * WIDTH)));
}

#[test]
fn dropping_a_program_ends_its_readers() {
    let disk = Arc::<Disk>::default();
    drop(language_model(DType::Q8_0).streamed(&disk, |spec, weight| keep_share(spec, weight, 0.5)));
    assert_eq!(Arc::strong_count(&disk), 1);
}
