//! What can be checked without kernels. The backends' own tests hold plans to the conformance suite.

mod formats;
mod idle;
mod manual;
mod plans;
mod runs;
