//! Projects a denoiser's proposal onto what a policy permits.
