//! `coda serve`.

/// The options of `coda serve`.
#[derive(clap::Args)]
pub struct Args {}

/// Serves until interrupted.
pub fn run(_: Args) -> miette::Result<u8> {
    miette::bail!("this build has no server")
}
