//! Models that are split among devices. All of them are the interpreter, so no split may change a bit.

use brisq::{DeviceKind, ErrorKind, LoadOptions, MemoryEstimate, Model, Plugin, Prompt, Token};

use crate::device::{FAILED_OPENINGS, HELD, PLENTY, TestDevice};
use crate::support::{Dice, options, path, reply, request};

/// The model on cards with `FREE` bytes each and a CPU, and the bytes that each of the three got.
fn load<const FREE: u64>(name: &str, change: impl FnOnce(&mut LoadOptions)) -> brisq::Result<(Model, [usize; 3])> {
    let options = options(|options| {
        options.plugins.extend([Plugin::linked::<TestDevice<FREE, true>>(), Plugin::linked::<TestDevice<PLENTY>>()]);
        options.device = Some("card0,card1,test".into());
        options.context = Some(64);
        options.batch = Some(4);
        options.sequences = 1;
        change(options);
    });
    HELD.take();
    Model::load_with(path(name), &options).map(|model| (model, HELD.take()))
}

/// The second reply starts from the first one's prefix, which copies rows on every device.
fn answers(model: &mut Model) -> [Vec<Token>; 2] {
    [9, 7].map(|len| reply(model, &request(Prompt::Tokens(Dice(1).tokens(len)), 3, 1)).tokens)
}

/// Checks a split against the first card alone, and gives what each device holds and what that card would.
fn split<const FREE: u64>(name: &str, change: impl FnOnce(&mut LoadOptions)) -> ([usize; 3], usize) {
    let (mut whole, [all, 0, 0]) = load::<PLENTY>(name, |_| {}).unwrap() else { panic!("{name} fits on one card") };
    let (mut model, held) = load::<FREE>(name, change).unwrap();
    assert_eq!(answers(&mut model), answers(&mut whole), "{name}");
    (held, all)
}

fn refuse(op: &str, options: &mut LoadOptions) {
    options.backend_options = vec![("card-refuse".into(), op.into())];
}

#[test]
fn any_number_of_layers_can_be_on_a_card() {
    for name in ["llama", "gemma4", "qwen35moe"] {
        let held = [1, 2, 3].map(|layers| split::<PLENTY>(name, |options| options.gpu_layers = Some(layers)).0);
        assert!(0 < held[0][0] && held[0][0] < held[1][0] && held[1][0] < held[2][0], "{name}: {held:?}");
        assert!(held[0][2] > held[1][2] && held[1][2] > held[2][2], "{name}: {held:?}");
    }
}

#[test]
fn cards_are_filled_in_turn_and_the_cpu_takes_the_rest() {
    const FREE: u64 = 300_000;
    let (held, all) = split::<FREE>("gemma3", |_| {});
    assert!(held.iter().all(|&bytes| bytes > 0), "{held:?} of {all}");
    assert!(held[..2].iter().all(|&bytes| (FREE / 2..FREE).contains(&(bytes as u64))), "{held:?} of {all}");

    let all_layers = load::<FREE>("gemma3", |options| options.gpu_layers = Some(99)).unwrap_err();
    assert!(all_layers.kind() == ErrorKind::OutOfMemory && all_layers.to_string().contains("fewer layers"));
    let no_cpu = load::<FREE>("gemma3", |options| (options.device, options.fallback) = (Some("card0".into()), false));
    assert_eq!(no_cpu.unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn cards_share_layers_in_given_proportions() {
    let ([first, second, cpu], _) = split::<PLENTY>("gemma3", |options| options.tensor_split = vec![1.0, 3.0]);
    assert!(0 < first && first < second && cpu == 0, "{first}, {second}, {cpu}");
}

#[test]
fn experts_can_stay_on_the_cpu() {
    for name in ["qwen3moe", "gpt-oss"] {
        let source = brisq_models::open(path(name)).unwrap();
        let experts = source.tensors().filter(|(name, _)| name.contains("_exps")).map(|(_, tensor)| tensor.byte_len());
        let experts: usize = experts.sum();
        let (held, all) =
            split::<PLENTY>(name, |options| options.tensor_overrides = vec![("_exps".into(), "test".into())]);
        assert_eq!(held, [all - experts, 0, experts], "{name}");
    }
    for (pattern, device, cause) in [("(", "test", "pattern ("), ("x", "cuda", "only card0, card1, test0")] {
        let wrong = load::<PLENTY>("llama", |options| options.tensor_overrides = vec![(pattern.into(), device.into())]);
        assert!(wrong.unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn an_op_that_a_card_lacks_runs_on_the_cpu_or_is_refused() {
    for (name, op) in [("llama", "Attention"), ("llama", "StoreKv"), ("qwen35", "DeltaNet"), ("llama", "Norm")] {
        let ([card, _, cpu], _) = split::<PLENTY>(name, |options| refuse(op, options));
        assert!(card > 0 && cpu > 0, "{op}");
    }
    let alone = load::<PLENTY>("llama", |options| {
        options.device = Some("card0".into());
        options.fallback = false;
        refuse("Norm", options);
    });
    let message = alone.unwrap_err().to_string();
    assert!(message.contains("card device bench can't run Norm of F32"), "{message}");
}

#[test]
fn a_composite_op_that_a_card_lacks_is_rewritten_and_stays_there() {
    let ids = |model: &mut Model| answers(model).map(|tokens| Vec::from_iter(tokens.iter().map(|token| token.id)));
    for (name, op) in [("llama", "Rope"), ("gpt-oss", "ClampedSwiglu"), ("qwen3moe", "MixExperts")] {
        let (mut whole, _) = load::<PLENTY>(name, |_| {}).unwrap();
        let (mut rewritten, [_, second_card, cpu]) = load::<PLENTY>(name, |options| refuse(op, options)).unwrap();
        assert_eq!([second_card, cpu], [0, 0], "{op}");
        assert_eq!(ids(&mut rewritten), ids(&mut whole), "{op}");
    }
}

#[test]
fn a_card_is_the_default_unless_it_fails_to_open_or_to_load_the_model() {
    let chosen = |refused| {
        let change = |options: &mut LoadOptions| {
            options.device = None;
            refuse(refused, options);
        };
        load::<PLENTY>("llama", change).unwrap().0.device().kind
    };
    assert_eq!(["", "open", "compile"].map(chosen), [DeviceKind::Gpu, DeviceKind::Cpu, DeviceKind::Cpu]);
    let named = load::<PLENTY>("llama", |options| refuse("compile", options));
    assert!(named.unwrap_err().to_string().contains("the compiler failed"));
}

#[test]
fn a_card_that_fails_to_open_is_tried_once_and_the_next_takes_what_fits() {
    FAILED_OPENINGS.take();
    let ([first, second, cpu], _) = split::<300_001>("gemma3", |options| refuse("open-first", options));
    assert!(first == 0 && second > 0 && cpu > 0, "{first}, {second}, {cpu}");
    assert_eq!(FAILED_OPENINGS.take(), 1);
}

#[test]
fn a_wrong_option_for_a_card_is_an_error_and_no_reason_to_take_the_cpu() {
    for device in [None, Some("card0".to_owned())] {
        let options = options(|options| {
            options.plugins.push(Plugin::linked::<TestDevice<PLENTY, true>>());
            options.device = device;
            options.backend_options.push(("expect-repack".into(), "sometimes".into()));
        });
        let error = Model::load_with(path("llama"), &options).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.to_string().contains("card0"), "{error}");
    }
}

#[test]
fn an_integrated_gpu_that_is_asked_for_is_used() {
    let chosen = |change: fn(&mut LoadOptions)| {
        let options = options(|options| {
            options.plugins.push(Plugin::linked::<TestDevice<PLENTY, true, true>>());
            options.device = None;
            options.context = Some(64);
            change(options);
        });
        Model::load_with(path("llama"), &options).unwrap().device().kind
    };
    assert_eq!(chosen(|options| options.gpu_layers = Some(99)), DeviceKind::IntegratedGpu);
    assert_eq!(chosen(|options| options.fallback = false), DeviceKind::IntegratedGpu);
    assert_eq!(chosen(|options| options.device = Some("vulkan".into())), DeviceKind::IntegratedGpu);
}

#[test]
fn an_integrated_gpu_and_the_cpu_share_their_memory() {
    // Each of llama's two layers has 0.3 MB of weights, and 256 bytes of cache for each token.
    const FREE: u64 = 4 << 20;
    let fits = |devices: &str, layers, context| {
        let outcome = load::<FREE>("llama", |options| {
            let own = [Plugin::linked::<TestDevice<PLENTY, true, true>>(), Plugin::linked::<TestDevice<FREE>>()];
            options.plugins.splice(..0, own);
            options.device = Some(devices.into());
            options.gpu_layers = Some(layers);
            options.context = Some(context);
        });
        outcome.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}")).is_ok()
    };
    assert!(fits("card0,test", 2, 8192));
    for layers in [2, 99] {
        assert!(fits("vulkan0,test", layers, 4096) && !fits("vulkan0,test", layers, 8192), "{layers}");
    }
}

#[test]
fn without_a_cpu_every_layer_is_on_the_card() {
    let (held, all) = split::<PLENTY>("llama", |options| {
        options.device = Some("card0".into());
        options.fallback = false;
        options.gpu_layers = Some(1);
    });
    assert_eq!(held, [all, 0, 0]);
}

#[test]
fn an_estimate_is_for_the_device_that_loading_would_choose() {
    let working = |device: Option<&str>, refused, gpu_layers| {
        let options = options(|options| {
            options.plugins.push(Plugin::linked::<TestDevice<PLENTY, true>>());
            options.device = device.map(Into::into);
            options.gpu_layers = gpu_layers;
            refuse(refused, options);
        });
        MemoryEstimate::of(path("llama"), &options).unwrap().working
    };
    let [card, cpu] = ["card", "cpu"].map(|device| working(Some(device), "", None));
    assert_ne!(card, cpu);
    assert_eq!([working(None, "", None), working(None, "open", None), working(None, "", Some(0))], [card, cpu, cpu]);
}
