//! `coda trace`.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use miette::{Context, IntoDiagnostic, Result, bail};

use crate::record::private;
use crate::terminal::safe_line;
use crate::trace::{self, Selection};

/// The options of `coda trace`.
#[derive(clap::Args)]
pub struct Args {
    /// What `coda run --trace` or `coda serve --trace` recorded
    file: PathBuf,

    /// Where to write the page; `-` is standard output [default: FILE, ending in .html]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Show only the run, or the server's reply, with this id
    #[arg(long, value_name = "ID", conflicts_with = "last")]
    id: Option<String>,

    /// Show this many of the latest runs
    #[arg(long, value_name = "N", default_value = "50")]
    last: NonZeroUsize,
}

/// Renders a trace as one page.
pub fn run(args: Args) -> Result<u8> {
    let selection = match &args.id {
        Some(id) => Selection::Id(id),
        None => Selection::Last(args.last.get()),
    };
    let recorded = trace::read(&args.file, selection);
    let recorded = recorded.with_context(|| format!("cannot read {}", args.file.display()))?;
    for warning in recorded.warnings() {
        anstream::eprintln!("{warning}");
    }
    let page = trace::render(&recorded)?;

    let output = args.output.unwrap_or(args.file.with_extension("html"));
    if output == Path::new("-") {
        std::io::stdout()
            .write_all(page.as_bytes())
            .into_diagnostic()?;
        return Ok(0);
    }
    save(&output, &page).with_context(|| format!("cannot write {}", output.display()))?;
    anstream::println!("{}", safe_line(&output.to_string_lossy()));
    Ok(0)
}

/// Replaces an earlier page, but no other file.
fn save(path: &Path, page: &str) -> Result<()> {
    if path.is_file() {
        let mut start = Vec::new();
        let file = File::open(path).into_diagnostic()?;
        let read = file
            .take(trace::SIGNATURE.len() as u64)
            .read_to_end(&mut start);
        read.into_diagnostic()?;
        if !trace::SIGNATURE.as_bytes().starts_with(&start) {
            bail!("the file holds something else; name another with --output");
        }
    }
    let file = private().write(true).truncate(true).open(path);
    file.and_then(|mut file| file.write_all(page.as_bytes()))
        .into_diagnostic()
}
