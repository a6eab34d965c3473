//! The backend's options, settled for one device.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU16;

use brisq_gpu::option;
use tensor_ir::{Error, Result};

use crate::devices::Family;
use crate::ffi::Release;
use crate::ir::Element;
use crate::run::Shapes;

const PRECISION: &str = "INFERENCE_PRECISION_HINT";
const CACHE_BYTES: u64 = 16 << 30;
/// Earlier releases expand 2-bit codes to floats, or order their bits otherwise.
const FIRST_WITH_TWO_BITS: Release = (2026, 0);

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) shapes: Shapes,
    pub(crate) weight_bits: usize,
    pub(crate) cache_bytes: u64,
    /// OpenVINO's own, by name.
    pub(crate) properties: BTreeMap<String, String>,
}

impl Settings {
    pub(crate) fn new(family: Family, release: Release, options: &[(&str, &str)]) -> Result<Self> {
        let usual_shapes = if family == Family::Npu { Shapes::Static } else { Shapes::Dynamic };
        let shapes = option(options, "shapes", "static or dynamic")?.unwrap_or(usual_shapes);
        let usual_bits = if family == Family::Cpu && release >= FIRST_WITH_TWO_BITS { 2 } else { 4 };
        let weight_bits = option(options, "weight-bits", "2, 4 or 8")?.unwrap_or(usual_bits);
        if ![2, 4, 8].contains(&weight_bits) {
            return Err(Error::invalid(format!("the option weight-bits must be 2, 4 or 8, not {weight_bits}")));
        }
        if weight_bits == 2 && release < FIRST_WITH_TWO_BITS {
            return Err(Error::invalid(format!("weight-bits=2 needs OpenVINO {} or later", FIRST_WITH_TWO_BITS.0)));
        }
        let cache_bytes = option(options, "cache-bytes", "a number of bytes")?.unwrap_or(CACHE_BYTES);

        let mut properties = BTreeMap::new();
        let mut set = |name: &str, value: &str| drop(properties.insert(name.to_owned(), value.to_owned()));
        set("PERFORMANCE_HINT", "LATENCY");
        // Some models' activations overflow an F16, which is all that an NPU has.
        match (option::<String>(options, "precision", "f32 or f16")?.as_deref(), family) {
            (None | Some("f16"), Family::Npu) => {}
            (Some("f16"), _) => set(PRECISION, "f16"),
            (None | Some("f32"), Family::Cpu | Family::Gpu) => {
                set(PRECISION, "f32");
                set("DYNAMIC_QUANTIZATION_GROUP_SIZE", "0");
            }
            (Some(other), _) => {
                return Err(Error::invalid(format!(
                    "the option precision must be f16, or f32 off an NPU, not {other:?}"
                )));
            }
        }
        let threads = option::<NonZeroU16>(options, "threads", "a number from 1 to 65535")?;
        if let Some(threads) = threads.filter(|_| family == Family::Cpu) {
            set("INFERENCE_NUM_THREADS", &threads.to_string());
        }
        for (name, value) in options {
            if let Some(name) = name.strip_prefix("openvino.") {
                set(name, value);
            }
        }
        // Setting our folder would override the user's, which isn't ours to trim either.
        let cache_bytes = if properties.contains_key("CACHE_DIR") { 0 } else { cache_bytes };
        Ok(Self { shapes, weight_bits, cache_bytes, properties })
    }

    pub(crate) fn floats(&self) -> Element {
        if self.properties.get(PRECISION).is_none_or(|precision| precision == "f16") {
            Element::F16
        } else {
            Element::F32
        }
    }
}

/// As the options that would choose them.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shapes={} weight-bits={}", format!("{:?}", self.shapes).to_lowercase(), self.weight_bits)?;
        self.properties.iter().try_for_each(|(name, value)| write!(f, " openvino.{name}={value}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_follow_the_device_and_the_release() {
        let chosen = |family, release| {
            let settings = Settings::new(family, release, &[("threads", "3")]).unwrap();
            (settings.shapes, settings.weight_bits, settings.properties.contains_key("INFERENCE_NUM_THREADS"))
        };
        assert_eq!(chosen(Family::Cpu, (2026, 5)), (Shapes::Dynamic, 2, true));
        assert_eq!(chosen(Family::Cpu, (2025, 4)), (Shapes::Dynamic, 4, true));
        assert_eq!(chosen(Family::Gpu, (2026, 5)), (Shapes::Dynamic, 4, false));
        assert_eq!(chosen(Family::Npu, (2026, 5)), (Shapes::Static, 4, false));
    }

    #[test]
    fn the_users_own_cache_folder_turns_ours_off() {
        let bytes = |option| Settings::new(Family::Cpu, (2026, 5), &[option]).unwrap().cache_bytes;
        assert_eq!([bytes(("threads", "1")), bytes(("openvino.CACHE_DIR", "models"))], [16 << 30, 0]);
    }

    #[test]
    fn wrong_options_are_refused_with_the_choices() {
        let message = |option| Settings::new(Family::Cpu, (2025, 4), &[option]).unwrap_err().to_string();
        assert!(message(("shapes", "round")).contains("static or dynamic"));
        assert!(message(("weight-bits", "3")).contains("2, 4 or 8"));
        assert!(message(("weight-bits", "2")).contains("2026 or later"));
        assert!(message(("precision", "int8")).contains("f16, or f32"));
        assert!(message(("threads", "0")).contains("from 1"));
    }
}
