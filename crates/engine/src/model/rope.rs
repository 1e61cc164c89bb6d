//! Rotary position embeddings.

use std::f32::consts::TAU;
use std::ops::Range;

use serde::Deserialize;

use super::require;
use crate::LoadError;
use crate::backend::{Backend, Result};

/// `rope_parameters`, or the older `rope_scaling`.
#[derive(Debug, Clone, Default, Deserialize)]
pub(crate) struct RopeConfig {
    pub rope_type: Option<String>,
    /// The older spelling of `rope_type`; some files have both.
    pub r#type: Option<String>,
    pub rope_theta: Option<f32>,
    pub partial_rotary_factor: Option<f32>,
    pub factor: Option<f32>,
    pub low_freq_factor: Option<f32>,
    pub high_freq_factor: Option<f32>,
    pub original_max_position_embeddings: Option<f32>,
}

/// The angle that each pair of a head's dimensions turns by, per position.
#[derive(Debug, Clone)]
pub(crate) struct Rope(Vec<f32>);

impl Rope {
    pub fn new(config: &RopeConfig, head_width: usize) -> Result<Self, LoadError> {
        let theta = config.rope_theta.unwrap_or(10_000.0);
        let turned = (head_width as f32 * config.partial_rotary_factor.unwrap_or(1.0)) as usize;
        require(
            head_width.is_multiple_of(2) && (2..=head_width).contains(&turned) && theta > 0.0,
            "the head width, rope_theta or partial_rotary_factor leaves no rotary embedding",
        )?;
        let frequencies = |over: usize| {
            (0..turned / 2).map(move |pair| theta.powf((2 * pair) as f32 / over as f32).recip())
        };
        let needed = |value: Option<f32>, name: &str| {
            value.ok_or_else(|| {
                LoadError::invalid("config.json", format!("its RoPE scaling has no `{name}`"))
            })
        };
        let kind = config.rope_type.as_ref().or(config.r#type.as_ref());
        let frequencies = match kind.map_or("default", String::as_str) {
            "default" => frequencies(turned).collect(),
            "linear" => {
                let factor = needed(config.factor, "factor")?;
                frequencies(turned)
                    .map(|frequency| frequency / factor)
                    .collect()
            }
            // Pairs span the whole head, and the later ones stand still.
            "proportional" => {
                let factor = config.factor.unwrap_or(1.0);
                let turning = frequencies(head_width).map(|frequency| frequency / factor);
                turning
                    .chain(std::iter::repeat(0.0))
                    .take(head_width / 2)
                    .collect()
            }
            "llama3" => {
                let factor = needed(config.factor, "factor")?;
                let low = needed(config.low_freq_factor, "low_freq_factor")?;
                let high = needed(config.high_freq_factor, "high_freq_factor")?;
                let context = needed(
                    config.original_max_position_embeddings,
                    "original_max_position_embeddings",
                )?;
                let stretch = |frequency: f32| {
                    let kept = ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                    (1.0 - kept) * frequency / factor + kept * frequency
                };
                frequencies(turned).map(stretch).collect()
            }
            other => {
                return Err(LoadError::Unsupported(format!(
                    "RoPE scaling `{other}`; the engine has default, linear, llama3 and proportional"
                )));
            }
        };
        Ok(Self(frequencies))
    }

    /// The cosines and sines at these positions.
    pub fn angles<B: Backend>(
        &self,
        backend: &B,
        positions: Range<usize>,
    ) -> Result<(B::Rows, B::Rows)> {
        let angles = positions.flat_map(|position| {
            self.0
                .iter()
                .map(move |frequency| position as f32 * frequency)
        });
        let (sin, cos) = angles.map(f32::sin_cos).unzip();
        Ok((
            backend.upload(cos, self.0.len())?,
            backend.upload(sin, self.0.len())?,
        ))
    }
}
