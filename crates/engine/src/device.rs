//! Where a model runs.

use std::fmt;
use std::str::FromStr;

use crate::LoadError;
use crate::backend::Candle;

/// Where a model's weights are kept and multiplied.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Device {
    /// The first GPU in a build with the `cuda` or `metal` feature, and otherwise [`Self::Cpu`].
    #[default]
    Auto,
    /// The CPU, with the engine's own kernels.
    Cpu,
    /// The CPU, through candle: the same code as on a GPU.
    CandleCpu,
    /// The first NVIDIA GPU that `CUDA_VISIBLE_DEVICES` leaves.
    Cuda,
    /// An Apple GPU.
    Metal,
}

/// A name that is not one of [`Device`]'s.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("unknown device `{0}`; use auto, cpu, candle-cpu, cuda or metal")]
pub struct UnknownDevice(String);

impl Device {
    const ALL: [Self; 5] = [
        Self::Auto,
        Self::Cpu,
        Self::CandleCpu,
        Self::Cuda,
        Self::Metal,
    ];

    /// candle's backend for this device; `None` for the engine's own.
    pub(crate) fn candle(self) -> Result<Option<Candle>, LoadError> {
        let opened = match self {
            Self::Auto if cfg!(feature = "cuda") => return Self::Cuda.candle(),
            Self::Auto if cfg!(feature = "metal") => return Self::Metal.candle(),
            Self::Auto | Self::Cpu => return Ok(None),
            Self::CandleCpu => Ok(candle_core::Device::Cpu),
            Self::Cuda if cfg!(feature = "cuda") => candle_core::Device::new_cuda(0),
            Self::Metal if cfg!(feature = "metal") => candle_core::Device::new_metal(0),
            Self::Cuda | Self::Metal => {
                let reason = format!("this build has no {self}; build with `--features {self}`");
                return Err(LoadError::Device(reason.into()));
            }
        };
        let device = opened.map_err(|error| LoadError::Device(error.into()))?;
        Ok(Some(Candle(device)))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::CandleCpu => "candle-cpu",
            Self::Cuda => "cuda",
            Self::Metal => "metal",
        }
    }
}

impl FromStr for Device {
    type Err = UnknownDevice;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_named = |device: &Self| device.name().eq_ignore_ascii_case(name);
        (Self::ALL.into_iter().find(is_named)).ok_or_else(|| UnknownDevice(name.to_owned()))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
