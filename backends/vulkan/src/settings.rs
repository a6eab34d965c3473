//! What a device offers, as the user's options change it, and the sizes that suit it.

use std::fmt;

use brisq_gpu::{Tunable, Tuning, option};
use tensor_ir::Result;
use wgpu::{Adapter, CooperativeScalarType, DeviceType, Features};

use crate::platform;
use crate::work::Bounds;

pub(crate) const TUNABLES: [Tunable; 10] = [
    Tunable { name: "gemv-threads", allowed: &[32, 64, 128, 256] },
    Tunable { name: "gemv-rows", allowed: &[4, 8, 16] },
    Tunable { name: "workgroups", allowed: &[32, 64, 128, 256, 512, 1024] },
    Tunable { name: "gemm-rows", allowed: &[64, 128] },
    Tunable { name: "gemm-tokens", allowed: &[32, 64, 128] },
    Tunable { name: "gemm-subgroups", allowed: &[4, 8] },
    Tunable { name: "gemm-transposed", allowed: &[0, 1] },
    Tunable { name: "gemm-f32", allowed: &[0, 1] },
    Tunable { name: "attend-matrices", allowed: &[0, 1] },
    Tunable { name: "submission-gflop", allowed: &[1, 10, 20, 40, 100, 200] },
];

/// What a device offers that changes the kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Abilities {
    /// The threads that are sure to share a subgroup, up to 32. One if there are no subgroups.
    pub(crate) lanes: u32,
    pub(crate) f16: bool,
    /// Whether a dot product of four bytes is one instruction.
    pub(crate) packed_dots: bool,
    /// Whether subnormal halves are sure to be unpacked as they are, and not as zero.
    pub(crate) subnormals: bool,
    pub(crate) matrices: Option<Matrices>,
}

/// A device's cooperative matrices: squares of halves, with F32 sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Matrices {
    pub(crate) side: u32,
    /// Whether there are also products of F32 matrices.
    pub(crate) f32: bool,
    /// The widest subgroup that the driver may choose.
    pub(crate) widest_subgroup: u32,
}

/// What wgpu doesn't tell of a device, or tells wrongly.
pub(crate) struct Traits {
    pub(crate) narrowest_subgroup: u32,
    pub(crate) widest_subgroup: u32,
    pub(crate) packed_dots: bool,
    pub(crate) subnormals: bool,
    /// Whether the cooperative matrices that wgpu lists are worth using.
    pub(crate) matrices: bool,
    /// Its multiprocessors or compute units, if the driver tells.
    pub(crate) cores: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) abilities: Abilities,
    /// Its multiprocessors or compute units, or a guess.
    pub(crate) cores: u32,
    pub(crate) tuning: Tuning,
}

impl Settings {
    pub(crate) fn new(adapter: &Adapter, options: &[(&str, &str)]) -> Result<Self> {
        let switch = |name, default| option(options, name, "true or false").map(|set| set.unwrap_or(default));
        let traits = platform::traits(adapter);
        let is_software = adapter.get_info().device_type == DeviceType::Cpu;
        let subgroups = switch("subgroups", true)? && adapter.features().contains(Features::SUBGROUP);
        let f16 = switch("f16", true)? && adapter.features().contains(Features::SHADER_F16);
        let lanes = if subgroups { traits.narrowest_subgroup.clamp(1, 32) } else { 1 };
        // A software driver's matrices are far slower than its plain arithmetic.
        let wants_matrices = switch("matrices", traits.matrices && !is_software)?;
        let matrices = matrices(adapter, traits.widest_subgroup).filter(|_| wants_matrices && f16 && lanes >= 4);
        let abilities = Abilities {
            lanes,
            f16,
            packed_dots: switch("packed-dots", traits.packed_dots || is_software)?,
            subnormals: switch("subnormals", traits.subnormals)?,
            matrices,
        };
        let is_card = adapter.get_info().device_type == DeviceType::DiscreteGpu;
        let cores = traits.cores.filter(|&cores| cores > 0).unwrap_or(if is_card { 64 } else { 16 });
        Ok(Self { abilities, cores, tuning: Tuning::from_env(&TUNABLES)? })
    }

    /// What the device must be opened with.
    pub(crate) fn features(&self) -> Features {
        let mut features = Features::empty();
        features.set(Features::SUBGROUP, self.abilities.lanes > 1);
        features.set(Features::SHADER_F16, self.abilities.f16);
        features.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, self.abilities.matrices.is_some());
        features
    }

    /// One of [`TUNABLES`].
    pub(crate) fn tuned(&self, name: &str, default: u32) -> u32 {
        debug_assert!(TUNABLES.iter().any(|tunable| tunable.name == name), "{name}");
        self.tuning.get(name).map_or(default, |value| value as u32)
    }

    /// How many workgroups keep the device busy.
    pub(crate) fn workgroups(&self) -> u32 {
        self.tuned("workgroups", 4 * self.cores.max(16))
    }

    /// Systems reset a GPU that one submission keeps for about two seconds. A slow core does about 30 GFLOP in a second.
    pub(crate) fn bounds(&self, limits: &wgpu::Limits) -> Bounds {
        Bounds {
            flop: u64::from(self.tuned("submission-gflop", self.cores.clamp(10, 100))) * 1_000_000_000,
            groups_in_a_row: limits.max_compute_workgroups_per_dimension,
            least_groups: 8 * self.cores,
        }
    }
}

/// The largest matrices that both the device and WGSL have.
fn matrices(adapter: &Adapter, widest_subgroup: u32) -> Option<Matrices> {
    if !adapter.features().contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX) || widest_subgroup > 64 {
        return None;
    }
    let offered = adapter.cooperative_matrix_properties();
    let has = |side: u32, operands| {
        offered.iter().any(|shape| {
            let is_square = [shape.m_size, shape.n_size, shape.k_size] == [side; 3];
            is_square && shape.ab_type == operands && shape.cr_type == CooperativeScalarType::F32
        })
    };
    let side = [16, 8].into_iter().find(|&side| has(side, CooperativeScalarType::F16))?;
    Some(Matrices { side, f32: has(side, CooperativeScalarType::F32), widest_subgroup })
}

/// It names everything that changes the kernels.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Abilities { lanes, f16, packed_dots, subnormals, matrices } = self.abilities;
        write!(f, "{lanes} lanes")?;
        for (has, name) in [(f16, "f16"), (packed_dots, "packed dots"), (subnormals, "subnormals")] {
            write!(f, ", {} {name}", if has { "with" } else { "without" })?;
        }
        match matrices {
            Some(Matrices { side, .. }) => write!(f, ", with matrices of {side} by {side}")?,
            None => write!(f, ", without matrices")?,
        }
        if self.tuning != Tuning::default() {
            write!(f, ", tuned with {}", self.tuning)?;
        }
        Ok(())
    }
}
