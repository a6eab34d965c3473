//! Declarations: the `aclnn` operators that are used.
//!
//! An operator `X` is two functions. `aclnnXGetWorkspaceSize` takes the arguments below, and then pointers for a size
//! and an executor. `aclnnX` takes a workspace, its size, that executor and a stream. [`Argument`] gives the C types.

use std::collections::HashMap;
use std::ffi::{CStr, c_int};

use tensor_ir::Result;

use super::Handle;
use super::arguments::{Argument, Descriptors, Ints, List, Scalar};
use super::library::Libraries;
use crate::chip::Chip;
use crate::view::{Element, View};

/// The `cubeMathType` that lowers no precision.
pub(crate) const KEEP_DTYPE: i8 = 0;

type Maybe = Option<View>;
pub(super) type Execute =
    unsafe extern "C" fn(workspace: Handle, bytes: u64, executor: Handle, stream: Handle) -> c_int;

/// Both functions of each operator that the chip has. The first is stored without its type.
pub(super) struct Operators(HashMap<&'static str, (unsafe extern "C" fn(), Execute)>);

/// An operator after its first function.
pub(super) struct Prepared {
    pub(super) name: &'static str,
    pub(super) status: c_int,
    pub(super) workspace_bytes: u64,
    pub(super) executor: Handle,
    pub(super) execute: Execute,
}

macro_rules! operators {
    ($($(#[only($chip:ident)])? $name:ident($($argument:ident: $ty:ty),*);)*) => {
        /// An operator with its arguments.
        #[derive(Debug)]
        #[allow(clippy::large_enum_variant)]
        pub(crate) enum Call {
            $($name($($ty),*),)*
        }

        impl Operators {
            pub(super) fn bind(libraries: &Libraries, chip: Chip) -> Result<Self> {
                let mut bound = HashMap::new();
                $(if true $(&& chip == Chip::$chip)? {
                    let name = concat!("aclnn", stringify!($name));
                    // SAFETY: the second function has this type, and the first gets its own before it is called.
                    bound.insert(name, unsafe {
                        (libraries.function(&format!("{name}GetWorkspaceSize"))?, libraries.function(name)?)
                    });
                })*
                Ok(Self(bound))
            }

            pub(super) fn prepare(&self, call: &Call, descriptors: &mut Descriptors<'_, '_>) -> Result<Prepared> {
                let (mut workspace_bytes, mut executor) = (0, std::ptr::null_mut());
                match call {
                    $(Call::$name($($argument),*) => {
                        type Prepare = unsafe extern "C" fn($(<$ty as Argument>::C,)* &mut u64, &mut Handle) -> c_int;
                        let name = concat!("aclnn", stringify!($name));
                        let (prepare, execute) = self.0[name];
                        $(let $argument = $argument.to_c(descriptors)?;)*
                        // SAFETY: that is the function's type, and its arguments are live descriptors.
                        let status = unsafe {
                            let prepare = std::mem::transmute::<unsafe extern "C" fn(), Prepare>(prepare);
                            prepare($($argument,)* &mut workspace_bytes, &mut executor)
                        };
                        Ok(Prepared { name, status, workspace_bytes, executor, execute })
                    })*
                }
            }
        }
    };
}

operators! {
    Cast(x: View, element: Element, out: View);
    InplaceCopy(to: View, from: View);
    IndexSelect(x: View, axis: i64, ids: View, out: View);
    #[only(Ascend910B)] ScatterNdUpdate(to: View, ids: View, rows: View);
    #[only(Ascend310P)] InplacePut(to: View, ids: View, values: View, accumulate: bool);
    InplaceMaskedFillScalar(to: View, mask: View, value: Scalar);

    Add(a: View, b: View, factor_on_b: Scalar, out: View);
    Adds(x: View, term: Scalar, factor_on_term: Scalar, out: View);
    Mul(a: View, b: View, out: View);
    Muls(x: View, factor: Scalar, out: View);
    Clamp(x: View, least: Scalar, most: Scalar, out: View);
    Rsqrt(x: View, out: View);
    Silu(x: View, out: View);
    GeluV2(x: View, with_tanh: i64, out: View);
    Sigmoid(x: View, out: View);
    Softplus(x: View, beta: Scalar, linear_above: Scalar, out: View);

    ReduceSum(x: View, axes: Ints, keep_axes: bool, element: Element, out: View);
    Softmax(x: View, axis: i64, out: View);
    RmsNorm(x: View, scale: View, eps: f64, out: View, reciprocals: View);
    AddRmsNorm(a: View, b: View, scale: View, eps: f64, out: View, reciprocals: View, sum: View);

    Matmul(a: View, b: View, out: View, cube_math: i8);
    Mm(x: View, weight: View, out: View, cube_math: i8);
    #[only(Ascend310P)] TransMatmulWeight(weight: View);
    WeightQuantBatchMatmulV2(
        x: View, codes: View, scales: View, zeros: Maybe, out_scale: Maybe, out_zero: Maybe, bias: Maybe,
        group: c_int, out: View
    );

    #[only(Ascend910B)] RotaryPositionEmbedding(x: View, cos: View, sin: View, interleaved: i64, out: View);
    #[only(Ascend910B)] IncreFlashAttentionV4(
        queries: View, keys: List, values: List, bias: Maybe, mask: View, lengths: Ints,
        dequant_1: Maybe, quant_1: Maybe, dequant_2: Maybe, quant_2: Maybe, quant_zero_2: Maybe,
        kv_scale: Maybe, kv_zero: Maybe, pages: View, padding: Maybe,
        heads: i64, scale: f64, layout: &'static CStr, kv_heads: i64, page_tokens: i64, precision: i64, out: View
    );
    #[only(Ascend910B)] PromptFlashAttentionV3(
        queries: View, keys: View, values: View, bias: Maybe, mask: View, lengths: Option<Ints>,
        kv_lengths: Option<Ints>, dequant_1: Maybe, quant_1: Maybe, dequant_2: Maybe, quant_2: Maybe,
        quant_zero_2: Maybe, heads: i64, scale: f64, tokens_before: i64, tokens_after: i64, layout: &'static CStr,
        kv_heads: i64, sparse_mode: i64, precision: i64, out: View
    );
}
