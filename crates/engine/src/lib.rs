//! Diffusion and causal language models, with samplers that a hook can steer.
//!
//! ```no_run
//! use coda_engine::{Checkpoint, Engine, Quantize};
//! use coda_step::{Decoder, Sampling, Unguarded};
//!
//! let checkpoint = Checkpoint::open("HuggingFaceTB/SmolLM2-1.7B-Instruct")?;
//! let mut engine = Engine::load(&checkpoint, Quantize::Auto)?;
//! let reply = engine.decode(&[1, 4093, 198], &Sampling::default(), &mut Unguarded)?;
//! println!("{:?}", reply.tokens);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The samplers know a model only as a [`Denoiser`]. [`BlockDecoder`] runs them over any, and
//! [`scripted::Scripted`] over a closure.

mod backend;
mod checkpoint;
mod device;
mod engine;
mod error;
mod memory;
mod model;
mod sampler;
pub mod scripted;
mod simd;

pub use checkpoint::Checkpoint;
pub use device::{Device, UnknownDevice};
pub use engine::{Engine, Quantize, UnknownQuantize};
pub use error::LoadError;
pub use sampler::{BlockDecoder, Denoiser, Feedback, Logits, Noise, Pass, Sampler, log_sum_exp};
