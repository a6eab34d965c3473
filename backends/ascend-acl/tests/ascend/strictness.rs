//! The stand-in itself notices what the documentation forbids.
#![allow(unsafe_code)]

use crate::stand_in::{CHIP_310P, CHIP_910B, function, on_both_chips, on_chip, spawn};

const F32: usize = 0;
const F16: usize = 1;
const I8: usize = 2;
const I4: usize = 29;
const NZ: usize = 29;

/// Calls a function whose arguments are all integers or pointers. Both of the C conventions that CANN has give each of
/// those a whole word, and ignore any that are left over.
fn call(name: &str, arguments: &[usize]) -> usize {
    type Function =
        unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> usize;
    let [a, b, c, d, e, f, g, h, i, j, k] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the tests give the documented arguments, and the stand-in checks each address.
    unsafe { function::<Function>(name)(a, b, c, d, e, f, g, h, i, j, k) }
}

/// What a function writes to its first argument.
fn make(name: &str, arguments: &[usize]) -> usize {
    let mut made = 0_usize;
    assert_eq!(call(name, &[&[(&raw mut made).expose_provenance()], arguments].concat()) as i32, 0);
    made
}

fn tensor(element: usize, dims: [usize; 2]) -> usize {
    let (strides, data) = ([dims[1], 1], make("aclrtMalloc", &[4 * dims[0] * dims[1], 0]));
    let [dims, strides] = [&dims, &strides].map(|numbers| numbers.as_ptr().expose_provenance());
    call("aclCreateTensor", &[dims, 2, element, strides, 0, 2, dims, 2, data])
}

/// An operator's status, workspace and executor.
fn prepare(name: &str, arguments: &[usize]) -> (i32, usize, usize) {
    let (mut bytes, mut executor) = (0_usize, 0_usize);
    let results = [&raw mut bytes, &raw mut executor].map(<*mut _>::expose_provenance);
    (call(&format!("aclnn{name}GetWorkspaceSize"), &[arguments, &results].concat()) as i32, bytes, executor)
}

/// A context and a stream.
fn start() -> (usize, usize) {
    brisq_ascend::plugin().devices().unwrap();
    (make("aclrtCreateContext", &[0]), make("aclrtCreateStream", &[]))
}

#[test]
#[ignore = "needs g++"]
fn each_chip_refuses_its_own_types_and_shapes() {
    on_both_chips(|chip| {
        start();
        let quantized = |element, k: usize, n, group: usize| {
            let [x, codes, scales] =
                [(F16, [1, k]), (element, [k, n]), (F16, [k / group, n])].map(|(ty, dims)| tensor(ty, dims));
            prepare("WeightQuantBatchMatmulV2", &[x, codes, scales, 0, 0, 0, 0, group, tensor(F16, [1, n])]).0
        };
        let only_910b = |status| if chip == CHIP_310P { status } else { 0 };
        assert_eq!([quantized(I8, 64, 8, 32), quantized(I4, 64, 8, 32)], [0, only_910b(161_002)]);
        assert_eq!([quantized(I8, 64, 8, 16), quantized(I8, 64, 8, 64), quantized(I8, 64, 65_536, 32)], [161_002; 3]);
        let [a, b, out] = [(); 3].map(|()| tensor(F32, [4, 4]));
        assert_eq!(prepare("Matmul", &[a, b, out, 0]).0, only_910b(161_002));
        assert_eq!(prepare("ScatterNdUpdate", &[a, tensor(3, [4, 1]), b]).0, only_910b(361_001));
    });
}

#[test]
#[ignore = "needs g++"]
fn tiled_codes_need_the_descriptor_that_tiled_them() {
    on_chip(CHIP_310P, || {
        start();
        let product = |codes| {
            let [x, scales, out] = [[1, 64], [16, 2], [1, 16]].map(|dims| tensor(F16, dims));
            prepare("WeightQuantBatchMatmulV2", &[x, codes, scales, 0, 0, 0, 0, 32, out]).0
        };
        let kept = tensor(I8, [16, 64]);
        assert_eq!(prepare("TransMatmulWeight", &[kept]).0, 0);
        let (dims, strides, tiles): ([i64; 2], [i64; 2], [i64; 4]) = ([16, 64], [64, 1], [2, 1, 16, 32]);
        let [dims, strides, tiles] = [&dims[..], &strides, &tiles].map(|numbers| numbers.as_ptr().expose_provenance());
        let new = call("aclCreateTensor", &[dims, 2, I8, strides, 0, NZ, tiles, 4, make("aclrtMalloc", &[1024, 0])]);
        assert_eq!([product(kept), product(new)], [0, 161_002]);
    });
}

#[test]
#[ignore = "needs g++"]
fn misuse_ends_the_process() {
    let dies = |rule: &str, misuse: &dyn Fn(usize, usize)| {
        let body = || {
            let (context, stream) = start();
            misuse(context, stream);
        };
        if let Some(output) = spawn(rule, |command| _ = command.env("ASCEND_STAND_IN_CHIP", CHIP_910B), body) {
            let text = String::from_utf8_lossy(&output.stderr);
            assert!(!output.status.success() && text.contains(rule), "{rule}: {text}");
        }
    };
    dies("nothing waits during a capture", &|_, stream| {
        call("aclmdlRICaptureBegin", &[stream, 0]);
        call("aclrtSynchronizeStream", &[stream]);
    });
    dies("the workspace is large enough", &|_, stream| {
        let (_, bytes, executor) = prepare("TransMatmulWeight", &[tensor(F16, [16, 16])]);
        call("aclnnTransMatmulWeight", &[make("aclrtMalloc", &[bytes, 0]), bytes - 1, executor, stream]);
    });
    dies("an argument is a live handle", &|_, stream| {
        let (_, _, executor) = prepare("Silu", &[tensor(F32, [1, 8]), tensor(F32, [1, 8])]);
        (0..2).for_each(|_| _ = call("aclnnSilu", &[0, 0, executor, stream]));
    });
    dies("no memory leaks", &|context, _| {
        make("aclrtMalloc", &[8, 0]);
        call("aclrtDestroyContext", &[context]);
    });
    dies("executor leaks", &|context, stream| {
        call("aclCreateIntArray", &[0, 0]);
        call("aclrtDestroyStream", &[stream]);
        call("aclrtDestroyContext", &[context]);
    });
}
