//! Gradients against finite differences of forward passes: the reference interpreter's for each op, and the CPU's for
//! whole models.

use std::path::Path;

use brisq_conformance::Interpreter;
use tensor_ir::op::{Function, Gating, NormKind, Pairing};
use tensor_ir::{Bytes, DType, Plugin, Usage};

use super::*;
use crate::vectors::dot;
use crate::weights::weight_of;

const TOKENS: usize = 6;

/// Values are odd multiples of this. They stay exact in an F16 pool, and half a step crosses no clamp's edge.
const GRID: f32 = 1.0 / 64.0;

/// A graph of one op, whose float operands count as computed.
struct Case {
    graph: Graph,
    tokens: usize,
    tape: Tape,
    /// Each float input, and the copy of it that the op reads.
    floats: Vec<(Value, Value)>,
    windows: HashMap<Value, usize>,
    random: fastrand::Rng,
}

impl Case {
    fn new(tokens: usize) -> Self {
        let random = fastrand::Rng::with_seed(1);
        Self { graph: Graph::new(), tokens, tape: Tape::default(), floats: Vec::new(), windows: HashMap::new(), random }
    }

    fn numbers(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| (2 * self.random.i32(-48..48) + 1) as f32 * GRID).collect()
    }

    fn floats(&mut self, cols: usize) -> Value {
        self.floats_as(cols, |value| value)
    }

    fn floats_as(&mut self, cols: usize, change: impl Fn(f32) -> f32) -> Value {
        let input = self.graph.input(DType::F32, self.tokens, cols).unwrap();
        let copy = self.add(op::Scale::new(1.0), &[input]);
        let values = Vec::from_iter(self.numbers(self.tokens * cols).into_iter().map(change));
        self.tape.0.insert(copy, bytemuck::cast_vec(values));
        self.floats.push((input, copy));
        copy
    }

    fn constant(&mut self, cols: usize) -> Value {
        let input = self.graph.input(DType::F32, self.tokens, cols).unwrap();
        let values = self.numbers(self.tokens * cols);
        self.tape.0.insert(input, bytemuck::cast_vec(values));
        input
    }

    fn ids(&mut self, rows: usize, cols: usize, id: impl Fn(usize, usize) -> usize) -> Value {
        let input = self.graph.input(DType::I32, rows, cols).unwrap();
        self.tape.0.insert(input, (0..rows * cols).map(|at| id(at / cols, at % cols) as u32).collect());
        input
    }

    fn weight(&mut self, rows: usize, cols: usize) -> Value {
        let weight = self.graph.weight(DType::F32, rows, cols).unwrap();
        let values = self.numbers(rows * cols);
        self.tape.0.insert(weight, bytemuck::cast_vec(values));
        weight
    }

    fn add(&mut self, op: impl Into<Op>, operands: &[Value]) -> Value {
        self.graph.add(op, operands).unwrap()
    }

    /// Stores keys and values, and gives attention's operands after the queries.
    fn cache(&mut self, kv_heads: usize, dims: [usize; 2], window: usize) -> Vec<Value> {
        let page_count = self.tokens.div_ceil(tensor_ir::PAGE_TOKENS);
        let pool = |dim| self.graph.state(DType::F16, page_count, tensor_ir::PAGE_TOKENS * kv_heads * dim).unwrap();
        let [key_pool, value_pool] = dims.map(pool);
        let [keys, values] = dims.map(|dim| self.floats(kv_heads * dim));
        let slots = self.ids(self.tokens, 1, |token, _| token);
        self.add(op::StoreKv::new(kv_heads), &[key_pool, value_pool, keys, values, slots]);
        self.windows.insert(key_pool, window);
        let pages = self.ids(page_count, 1, |page, _| page);
        let spans = self.ids(self.tokens, 3, |token, col| [0, (token + 1).saturating_sub(window), token + 1][col]);
        vec![key_pool, value_pool, pages, spans]
    }

    /// A recurrence's state, and the ids of its one row.
    fn state(&mut self, len: usize) -> [Value; 2] {
        [self.graph.state(DType::F32, 1, len).unwrap(), self.ids(self.tokens, 1, |_, _| 0)]
    }

    /// The result, with `shift` added to one of the inputs.
    fn run(&self, device: &Device, result: Value, shifted: Value, shift: &[f32]) -> Vec<f32> {
        let tensor = |(value, spec): (Value, tensor_ir::TensorSpec)| match spec.usage() {
            Usage::State => device.allocate(&spec).unwrap(),
            _ => device.upload(&spec, Bytes::from_f32(self.tape.floats(value))).unwrap(),
        };
        let mut program = device.compile(&self.graph, &Vec::from_iter(self.graph.tensors().map(tensor))).unwrap();
        for input in self.graph.inputs() {
            let held = self.floats.iter().find(|pair| pair.0 == input).map_or(input, |pair| pair.1);
            program.input(input).unwrap().copy_from_slice(self.tape.ids(held));
        }
        add_scaled(program.input(shifted).unwrap(), 1.0, shift);
        program.run().unwrap();
        program.output(result).unwrap().to_vec()
    }

    #[track_caller]
    fn check(mut self, op: impl Into<Op>, operands: &[Value]) {
        let op = op.into();
        let result = self.add(op, operands);
        self.graph.output(result).unwrap();
        let dy = self.numbers(self.tokens * self.graph.ty(result).cols);
        let device = Plugin::linked::<Interpreter>().open(0, &[]).unwrap();

        // The backward pass gets no more of the tape than it asks for.
        let backward = Backward::new(&device, &self.graph, self.tokens, self.windows.clone());
        let needed = backward.needs().into_iter().filter_map(|value| Some((value, self.tape.0.get(&value)?.clone())));
        let transposes = |weight| {
            let matrices = Tensor::from_f32(self.tape.floats(weight));
            transpose(&matrices, self.graph.ty(weight).cols, experts_of(op).unwrap(), DType::F32)
        };
        let mut gradients = HashMap::from([(result, dy.clone())]);
        backward.run(&[result], &Tape(needed.collect()), &mut gradients, &transposes, |_, _| {}).unwrap();

        let mut random = fastrand::Rng::with_seed(2);
        for (place, &(input, copy)) in self.floats.iter().enumerate() {
            let gradient = &gradients[&copy];
            for _ in 0..3 {
                let step = GRID / 4.0;
                let up = Vec::from_iter(gradient.iter().map(|_| if random.bool() { step } else { -step }));
                let down = Vec::from_iter(up.iter().map(|shift| -shift));
                let mut change = self.run(&device, result, input, &up);
                add_scaled(&mut change, -1.0, &self.run(&device, result, input, &down));
                let expected = dot(&change, &dy) / 2.0;
                let actual = dot(gradient, &up);
                let usual = step * dot(gradient, gradient).sqrt();
                assert!((actual - expected).abs() < 0.01 * usual, "{op:?}, input {place}: {actual} is not {expected}");
            }
        }
    }
}

/// Checks an op whose operands are floats with these `cols`.
#[track_caller]
fn check(op: impl Into<Op>, cols: &[usize]) {
    let mut case = Case::new(TOKENS);
    let operands = Vec::from_iter(cols.iter().map(|&cols| case.floats(cols)));
    case.check(op, &operands);
}

#[test]
fn elementwise_ops() {
    for op in [Op::Add, Op::Mul] {
        check(op, &[12, 12]);
        check(op, &[12, 3]);
        let mut case = Case::new(TOKENS);
        let operands = [case.floats(12), case.weight(1, 4)];
        case.check(op, &operands);
    }
    use Function::*;
    for function in [Silu, Gelu, GeluTanh, Sigmoid, Tanh, Softplus] {
        check(op::Activate::new(function), &[12]);
        check(op::Gated::new(function), &[12, 12]);
    }
    let mut case = Case::new(TOKENS);
    let away_from_zero = case.floats_as(12, |value| value + value.signum());
    case.check(op::Activate::new(SignedSqrt), &[away_from_zero]);
    check(op::Scale::new(-0.3), &[12]);
    check(op::Clamp::new(-0.5, 1.0), &[12]);
    check(op::ClampedSwiglu::new(1.7, 1.0), &[12, 12]);
}

#[test]
fn norms() {
    for kind in [NormKind::Rms, NormKind::Layer, NormKind::L2] {
        let op = op::Norm::new(kind, 8, 0.1);
        check(op, &[24]);
        let mut case = Case::new(TOKENS);
        let operands = [case.floats(24), case.weight(1, 8)];
        case.check(op, &operands);
    }
}

#[test]
fn ops_that_move_or_rotate_columns() {
    check(op::Slice::new(6, 1, 3), &[12]);
    check(Op::Concat, &[5, 3]);
    check(op::Transpose::new(3, 2), &[24]);
    check(op::Hadamard::new(8), &[24]);
    for pairing in [Pairing::Halves, Pairing::Adjacent] {
        let mut case = Case::new(TOKENS);
        let operands = [case.floats(24), case.constant(6)];
        case.check(op::Rope::new(8, pairing), &operands);
    }
}

#[test]
fn products_and_experts() {
    let mut case = Case::new(TOKENS);
    // More rows than one band of a transpose.
    let operands = [case.floats(40), case.weight(4131, 40)];
    case.check(Op::MatMul, &operands);

    let choices = |case: &mut Case| case.ids(TOKENS, 2, |token, choice| (token + 3 * choice) % 4);
    for cols in [8, 16] {
        let mut case = Case::new(TOKENS);
        let operands = [case.floats(cols), case.weight(4 * 5, 8), choices(&mut case)];
        case.check(op::ExpertMatMul::new(4), &operands);
    }
    check(Op::WeightedSum, &[10, 2]);
    for normalise in [false, true] {
        let mut case = Case::new(TOKENS);
        let operands = [case.floats(10), case.floats(4), choices(&mut case)];
        case.check(op::MixExperts::new(normalise), &operands);
        for gating in [Gating::Softmax, Gating::Sigmoid] {
            let mut case = Case::new(TOKENS);
            let operands = [case.floats(4), choices(&mut case)];
            case.check(op::RoutingWeights::new(gating, normalise), &operands);
        }
    }
}

#[test]
fn attention() {
    // More tokens than one tile of queries.
    let tokens = 70;
    for (window, softcap, has_sinks) in [(tokens, 0.0, false), (5, 1.5, false), (tokens, 0.0, true)] {
        let mut case = Case::new(tokens);
        let mut operands = vec![case.floats(4 * 8)];
        operands.extend(case.cache(2, [8, 4], window));
        operands.extend(has_sinks.then(|| case.weight(1, 4)));
        case.check(op::Attention::new(4, 2, 0.4, softcap), &operands);
    }
    let mut case = Case::new(TOKENS);
    let mut operands = vec![case.floats(3 * 4)];
    operands.extend(case.cache(1, [4, 8], TOKENS));
    operands.push(case.floats(3 * 8));
    case.check(op::LatentAttention::new(3, 0.3), &operands);
}

#[test]
fn recurrences() {
    let mut case = Case::new(TOKENS);
    let operands = [[case.floats(5), case.weight(5, 4)], case.state(3 * 5)].concat();
    case.check(Op::CausalConv, &operands);

    for op in [Op::from(op::DeltaNet::new(2, 4)), op::SelectiveScan::new(2, 4).into()] {
        let mut case = Case::new(TOKENS);
        let mut operands = vec![case.floats(2 * 3), case.floats_as(2 * 3, |key| key / 2.0), case.floats(4 * 5)];
        operands.extend([case.floats_as(4, |log_decay| -log_decay.abs()), case.floats_as(4, f32::abs)]);
        operands.extend(case.state(4 * 3 * 5));
        case.check(op, &operands);
    }
}

/// Every row of every dense matrix is scaled a little, in the direction in which its gradient says that the loss grows.
fn check_model(folder: &Path, device: &Device) {
    let tokens = [5, 80, 17, 33, 17, 61];
    let source = brisq_models::open_without_tokenizer(folder).unwrap();
    let groups = brisq_models::describe(&source).unwrap().kv_groups.len();
    let model = brisq_models::build(&source, &crate::step::graph_options(tokens.len(), groups)).unwrap();
    let graph = &model.graph;
    let last_product = crate::stages::output_product(&model);
    let is_scaled = |(value, node): &(Value, &tensor_ir::Node)| node.op == Op::MatMul && Some(*value) != last_product;
    let products: HashMap<_, _> =
        graph.nodes().filter(is_scaled).map(|(value, node)| (value, node.operands[1])).collect();

    let as_floats = |weight: Value, changes: &[f32]| {
        let tensor = &weight_of(&model, weight).tensor;
        let mut values = brisq_quant::decode_to_vec(tensor.dtype(), &tensor.data()?)?;
        for (row, change) in values.chunks_mut(tensor.row_len()).zip(changes) {
            scale(row, 1.0 + change);
        }
        Ok(Tensor::from_f32(&values).reshape(tensor.dims())?)
    };
    let transposes = |weight: Value| {
        let reader = graph.nodes().find(|(_, node)| node.operands.get(1) == Some(&weight)).unwrap().1;
        transpose(&as_floats(weight, &[])?, graph.ty(weight).cols, experts_of(reader.op).unwrap(), DType::F32)
    };
    let mut random = fastrand::Rng::with_seed(3);
    let dy = Vec::from_iter((0..tokens.len() * graph.ty(model.main_output).cols).map(|_| random.f32() - 0.5));
    let slopes_by = |backprop: &Backprop<'_>| {
        let mut slopes: HashMap<Value, Vec<f32>> = HashMap::new();
        let add_slopes = |tape: &Tape, value, gradient: &mut [f32]| {
            let Some(&weight) = products.get(&value) else { return };
            let cols = graph.ty(value).cols;
            let sums = slopes.entry(weight).or_insert_with(|| vec![0.0; cols]);
            for (at, (gradient, result)) in gradient.iter().zip(tape.floats(value)).enumerate() {
                sums[at % cols] += gradient * result;
            }
        };
        backprop.run(&tokens, &|weight| as_floats(weight, &[]), &transposes, |_| Ok(dy.clone()), add_slopes).unwrap();
        slopes
    };
    let mut backprop = Backprop::new(device, &model, products.keys().copied());
    let slopes = slopes_by(&backprop);
    backprop.segment_bytes = 10_000;
    assert!(slopes == slopes_by(&backprop), "{}: checkpoints change the gradient", folder.display());

    let loss = |step: f32| {
        let changes =
            |weight| Vec::from_iter(slopes.get(&weight).into_iter().flatten().map(|slope| step * slope.signum()));
        dot(&backprop.logits(&tokens, &|weight| as_floats(weight, &changes(weight))).unwrap(), &dy)
    };
    // The F16 cache adds noise to a short step, and a long one may change the choice of experts.
    let expected = [1e-4, 5e-4].map(|step| (loss(step) - loss(-step)) / (2.0 * step));
    let actual: f32 = slopes.values().flatten().map(|slope| slope.abs()).sum();
    let agrees = expected.iter().any(|expected| (actual / expected - 1.0).abs() < 0.02);
    assert!(agrees, "{}: {actual} is not one of {expected:?}", folder.display());
}

#[test]
fn every_architecture() {
    let device = brisq_cpu::plugin().open(0, &[("threads", "1")]).unwrap();
    let models = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/models")).unwrap();
    let folders = Vec::from_iter(models.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()));
    assert!(!folders.is_empty());
    for folder in folders {
        check_model(&folder, &device);
    }
}
