//! Real library files: good, foreign, damaged and panicking.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use tensor_ir::{Bytes, DType, DeviceKind, ErrorKind, Graph, Op, Plugin, Result, abi, op};

use crate::libraries::{compiled, example_library, example_program, written};

struct Recorder(Mutex<Vec<String>>);
static LOGS: Recorder = Recorder(Mutex::new(Vec::new()));

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(format!("{} {}", record.level(), record.args()));
    }

    fn flush(&self) {}
}

fn logged(text: &str) -> bool {
    LOGS.0.lock().unwrap().iter().any(|line| line.contains(text))
}

static FRAGILE: LazyLock<Plugin> = LazyLock::new(|| {
    log::set_logger(&LOGS).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    Plugin::load(example_library("fragile_backend")).unwrap()
});

#[test]
fn the_example_app_runs_its_graph_on_the_example_plugin() {
    let output = Command::new(example_program("own_graph")).arg(example_library("small_backend")).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(printed.contains("gives [1.5, 3.5]\n") && printed.contains("gives [2.5, 4.5, 6.5, 14.5]\n"), "{printed}");
}

#[test]
fn a_declined_op_is_named_with_its_types_and_the_device() {
    let device = Plugin::load(example_library("small_backend")).unwrap().open(0, &[]).unwrap();
    let mut graph = Graph::new();
    let operands = [graph.input(DType::F32, 1, 32).unwrap(), graph.weight(DType::Q4_0, 5, 32).unwrap()];
    let product = graph.add(Op::MatMul, &operands).unwrap();
    let error = device.supports(&graph, product).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(["small", "MatMul", "Q4_0[5 × 32]"].iter().all(|part| error.to_string().contains(part)), "{error}");
}

#[track_caller]
fn refuses(path: &Path, reason: &str) {
    let message = Plugin::load(path).unwrap_err().to_string();
    assert!(message.starts_with(path.to_str().unwrap()) && message.contains(reason), "{message}");
}

#[test]
fn files_that_are_no_plugins_are_refused_by_name() {
    refuses(&written("notes.so", "<html>Not found</html>"), "can't be loaded as a library");
    refuses(&written("empty.so", ""), "can't be loaded as a library");
    refuses(Path::new("absent.so"), "can't be loaded as a library");
    refuses(&compiled("stranger", "#[no_mangle] pub extern \"C\" fn other() {}"), "it is no plugin");
}

#[test]
fn a_table_is_checked_before_it_is_used() {
    let (version, size) = (abi::VERSION, size_of::<abi::Table>());
    for (name, table, reason) in [
        ("newer", format!("&[{}_u32]", version + 1), format!("ABI version {}", version + 1)),
        ("absent", "std::ptr::null::<[u32; 1]>()".into(), "no table".into()),
        ("short", format!("&[{version}_u32, 8]"), "8 bytes".into()),
        ("hollow", format!("&Table([{version}, {size}], [0; 32]) as *const Table"), "null entry".into()),
    ] {
        let source = format!(
            "#[repr(C)] pub struct Table([u32; 2], [usize; 32]);
             #[no_mangle] pub extern \"C\" fn {}() -> *const u32 {{ {table} as *const _ as *const u32 }}",
            abi::ENTRY
        );
        refuses(&compiled(name, &source), &reason);
    }
}

#[test]
fn devices_options_errors_and_logs_cross_over() {
    let devices = FRAGILE.devices().unwrap();
    let card = &devices[0];
    assert_eq!((FRAGILE.name(), devices.len(), &*card.name), ("fragile", 2, "Kärtchen"));
    assert_eq!((card.kind, card.memory, card.free_memory), (DeviceKind::IntegratedGpu, 5 << 32, 3 << 32));
    assert_eq!(FRAGILE.open(0, &[("threads", "3"), ("empty", "")]).unwrap().info().batch_rows, 64);
    assert!(logged(r#"WARN opened with [("threads", "3"), ("empty", "")]"#) && !logged("more than the host"));

    let full = FRAGILE.open(1, &[]).unwrap_err();
    assert_eq!((full.kind(), full.to_string().as_str()), (ErrorKind::OutOfMemory, "no room"));
    assert_eq!(FRAGILE.open(2, &[]).unwrap_err().kind(), ErrorKind::Invalid);
}

/// A weight's bytes that count how often they are given back.
struct Counted(Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &[0; 4]
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

/// Makes every call once, and lets go of everything in the least convenient order.
fn exercise(panic_in: &str, returns: &Arc<AtomicUsize>) -> Result<()> {
    let bytes = Bytes::new(Counted(Arc::clone(returns)));
    let device = FRAGILE.open(0, &[("panic", panic_in)])?;
    FRAGILE.devices()?;
    let mut graph = Graph::new();
    let weight = graph.weight(DType::F32, 1, 1)?;
    graph.state(DType::F32, 1, 1)?;
    let scaled = graph.add(op::Scale::new(2.0), &[weight])?;
    device.supports(&graph, scaled)?;
    let specs: Vec<_> = graph.tensors().map(|(_, spec)| spec).collect();
    let tensors = [device.upload(&specs[0], bytes)?, device.allocate(&specs[1])?];
    tensors[1].read_row(0, &mut [0; 4])?;
    tensors[1].write_row(0, &[0; 4])?;
    let mut program = device.compile(&graph, &tensors)?;
    drop((device, tensors));
    assert_eq!(returns.load(Ordering::SeqCst), 0, "the program still needs its weight");
    program.run()
}

#[test]
fn a_panic_in_any_call_is_an_error_and_the_loan_ends_once() {
    for call in ["open", "devices", "supports", "upload", "allocate", "read_row", "write_row", "compile", "run"] {
        let returns = Arc::default();
        let error = exercise(call, &returns).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Failed);
        assert!(error.to_string().contains(&format!("the backend panicked: broken in {call}")), "{error}");
        assert_eq!(returns.load(Ordering::SeqCst), 1, "{call}");
    }
}

#[test]
fn freeing_ends_the_loan_once_even_if_it_panics() {
    for call in ["nothing", "drop"] {
        let returns = Arc::default();
        exercise(call, &returns).unwrap();
        assert_eq!(returns.load(Ordering::SeqCst), 1, "{call}");
    }
    assert!(logged("ERROR the backend panicked while freeing"));
}
