//! Diffusion and causal language models and their samplers, on candle.
