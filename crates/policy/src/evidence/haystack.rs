//! A text that may be searched once, or many thousands of times.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// After so many searches an index starts to pay.
const SCANS: usize = 64;
/// The index compares no further into a needle, which bounds the cost of sorting repetitive text.
const DEPTH: usize = 512;

#[derive(Default)]
pub struct Haystack {
    lines: String,
    searches: AtomicUsize,
    /// Where each suffix starts, in the order of the suffixes.
    suffixes: OnceLock<Vec<u32>>,
}

impl Haystack {
    pub fn push(&mut self, line: &str) {
        self.lines.extend([line, "\n"]);
        self.suffixes.take();
    }

    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.lines.lines()
    }

    /// Whether a line holds `needle`, or the first [`DEPTH`] bytes of it.
    pub fn contains(&self, needle: &str) -> bool {
        let (text, needle) = (self.lines.as_bytes(), head(needle.as_bytes(), 0));
        let is_rare = self.searches.fetch_add(1, Ordering::Relaxed) < SCANS;
        let (false, Ok(length)) = (is_rare, u32::try_from(text.len())) else {
            return memchr::memmem::find(text, needle).is_some();
        };
        let suffix = |start: &u32| head(text, *start as usize);
        let suffixes = self.suffixes.get_or_init(|| {
            let mut starts: Vec<u32> = (0..length).collect();
            starts.sort_unstable_by_key(suffix);
            starts
        });
        let first = suffixes.partition_point(|start| suffix(start) < needle);
        let first = suffixes.get(first).map(suffix);
        first.is_some_and(|first| first.starts_with(needle))
    }
}

fn head(text: &[u8], start: usize) -> &[u8] {
    let end = text.len().min(start + DEPTH);
    text.get(start..end).unwrap_or_default()
}
