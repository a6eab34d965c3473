//! The type that [`quantize`](crate::quantize) gives each tensor.

use std::ops::ControlFlow;

use brisq_formats::{Source, Tensor};
use brisq_quant::ternary::is_container;
use regex_lite::{Regex, RegexBuilder};
use tensor_ir::DType;

use crate::container::{Fitting, is_in_containers, standard};
use crate::error::{Error, Result};
use crate::file_type::{FileType, parse_tensor_type};
use crate::low_bit::{is_exact, is_low_bit, ruin};
use crate::mix::Mix;
use crate::plan::{Plan, dividing_type};
use crate::quantize::QuantizeOptions;
use crate::role::{Role, exact_type};

/// Each tensor's name and its type in what [`quantize`](crate::quantize) would write, in the order of `source`.
/// It fails as that would for options that are wrong, or for a model that is quantized already.
pub fn tensor_types(source: &Source, file_type: FileType, options: &QuantizeOptions) -> Result<Vec<(String, DType)>> {
    let plan = plan(source, file_type, options, || ControlFlow::Continue(()))?;
    Ok(plan.steps().iter().map(|step| (step.name.to_owned(), step.to)).collect())
}

/// `proceed` may stop it, since ternary weights are read in full.
pub(crate) fn plan<'a>(
    source: &'a Source,
    file_type: FileType,
    options: &QuantizeOptions,
    proceed: impl FnMut() -> ControlFlow<()>,
) -> Result<Plan<'a>> {
    for (pattern, _) in &options.tensor_types {
        let regex = compile(pattern)?;
        if !source.tensors().any(|(name, _)| regex.is_match(name)) {
            log::warn!("no tensor's name matches {pattern:?}; `brisq inspect --tensors` lists them");
        }
    }
    quiet_plan(source, file_type, options, proceed)
}

/// With no warnings, for a look ahead that another plan follows.
pub(crate) fn quiet_plan<'a>(
    source: &'a Source,
    file_type: FileType,
    options: &QuantizeOptions,
    mut proceed: impl FnMut() -> ControlFlow<()>,
) -> Result<Plan<'a>> {
    let named = options.tensor_types.iter().map(|&(_, dtype)| dtype);
    for dtype in named.chain(options.output_tensor_type).chain(options.token_embedding_type) {
        parse_tensor_type(dtype.name())?;
    }
    let patterns = options.tensor_types.iter().map(|(pattern, dtype)| Ok((compile(pattern)?, *dtype)));
    let patterns: Vec<_> = patterns.collect::<Result<_>>()?;
    let mix = Mix::new(source, file_type, options.imatrix.is_some());
    let changes_container = is_container(file_type.dtype) && !options.pure && is_in_containers(source);
    // A tensor that keeps its values gets a type that llama.cpp opens, if that opens the rest of the file.
    let opens_in_llama_cpp = standard(file_type.dtype) == file_type.dtype;
    let usual_type = |name: &str, tensor: &Tensor, role| {
        let stored = tensor.dtype();
        Ok::<_, Error>(match role {
            _ if file_type == FileType::COPY => stored,
            _ if changes_container && is_container(stored) => file_type.dtype,
            _ if changes_container => stored,
            Role::Matrix if !options.pure => mix.dtype(name),
            _ if opens_in_llama_cpp => standard(default_type(role, tensor, file_type.dtype, options.pure)?),
            _ => default_type(role, tensor, file_type.dtype, options.pure)?,
        })
    };

    let mut fitting = Fitting::new(options.threads)?;
    let mut plan = Plan::new(source, |name, tensor| {
        let role = Role::of(name, tensor, source);
        let may_match = !matches!(role, Role::Exact | Role::SmallMatrix);
        let matched = patterns.iter().find(|(pattern, _)| may_match && pattern.is_match(name));
        let wanted = match chosen_type(role, tensor, options).or(matched.map(|&(_, dtype)| dtype)) {
            Some(dtype) => dtype,
            None => usual_type(name, tensor, role)?,
        };
        fitting.choose(name, tensor, wanted, &mut proceed)
    })?;
    if !options.allow_requantize {
        fitting.refuse_rounding(source)?;
    }
    fitting.report_to(&mut plan);
    let requantized = plan.steps().iter().find(|step| step.rounds() && step.tensor.dtype().is_quantized());
    if let (Some(step), false) = (requantized, options.allow_requantize) {
        let path = source.path().to_owned();
        let tensor = step.name.to_owned();
        return Err(Error::AlreadyQuantized { path, tensor, dtype: step.tensor.dtype() });
    }
    Ok(plan)
}

pub(crate) fn compile(pattern: &str) -> Result<Regex> {
    let regex = RegexBuilder::new(pattern).case_insensitive(true).build();
    regex.map_err(|error| Error::Pattern { pattern: pattern.into(), cause: error.to_string() })
}

/// The type that the options set for a tensor of this role, if they do.
fn chosen_type(role: Role, tensor: &Tensor, options: &QuantizeOptions) -> Option<DType> {
    match role {
        Role::Output if options.leave_output_tensor => Some(tensor.dtype()),
        Role::Output => options.output_tensor_type,
        Role::TiedEmbedding => options.token_embedding_type.or(options.output_tensor_type),
        Role::Embedding => options.token_embedding_type,
        Role::Exact | Role::SmallMatrix | Role::Matrix => None,
    }
}

fn default_type(role: Role, tensor: &Tensor, target: DType, pure: bool) -> Result<DType> {
    let stored = tensor.dtype();
    let row_len = tensor.row_len();
    let either = |first: DType, second| if row_len.is_multiple_of(first.block_len()) { first } else { second };
    let floor = match role {
        Role::Exact => return Ok(exact_type(stored)),
        Role::SmallMatrix => return Ok(stored),
        Role::Output | Role::TiedEmbedding if !pure => either(DType::Q6_K, DType::Q8_0),
        Role::Embedding if !pure && is_low_bit(target) => either(DType::Q4_K, DType::Q4_0),
        _ => return Ok(target),
    };
    let is_trained_for_target = || {
        if is_container(target) && is_exact(tensor, DType::Q2_0)? {
            return Ok(true);
        }
        let dividing = dividing_type(target, row_len);
        Ok::<_, Error>(is_low_bit(target) && is_low_bit(dividing) && ruin(tensor, dividing)?.is_none())
    };
    Ok(if bits(target) >= bits(floor) || is_trained_for_target()? {
        target
    } else if bits(stored) <= bits(floor) {
        // Widening cannot bring back what an earlier rounding lost.
        stored
    } else {
        floor
    })
}

pub(crate) fn bits(dtype: DType) -> f64 {
    8.0 * dtype.block_bytes() as f64 / dtype.block_len() as f64
}
