//! A set of byte strings, walked a byte at a time.

use std::ops::Range;

/// Sorted byte strings. A prefix is a range of them, so there are no nodes to build.
#[derive(Debug, Clone)]
pub(crate) struct Trie<T> {
    entries: Vec<(Box<[u8]>, T)>,
}

/// The entries that share their first `depth` bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Prefix {
    start: usize,
    end: usize,
    pub depth: usize,
}

impl Prefix {
    fn range(self) -> Range<usize> {
        self.start..self.end
    }
}

impl<T> Trie<T> {
    pub fn new(entries: impl IntoIterator<Item = (Box<[u8]>, T)>) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by(|left, right| left.0.cmp(&right.0));
        Self { entries }
    }

    pub fn root(&self) -> Prefix {
        Prefix {
            start: 0,
            end: self.entries.len(),
            depth: 0,
        }
    }

    /// The entries that start with `prefix`, shortest first where one extends another.
    pub fn under(&self, prefix: Prefix) -> &[(Box<[u8]>, T)] {
        &self.entries[prefix.range()]
    }

    /// The entries that are exactly `prefix`.
    pub fn at(&self, prefix: Prefix) -> &[(Box<[u8]>, T)] {
        let under = self.under(prefix);
        let exact = under
            .iter()
            .take_while(|entry| entry.0.len() == prefix.depth);
        &under[..exact.count()]
    }

    pub fn child(&self, prefix: Prefix, byte: u8) -> Option<Prefix> {
        let under = self.under(prefix);
        let start = under.partition_point(|entry| entry.0.get(prefix.depth) < Some(&byte));
        let length = under[start..].partition_point(|entry| entry.0[prefix.depth] == byte);
        (length > 0).then_some(Prefix {
            start: prefix.start + start,
            end: prefix.start + start + length,
            depth: prefix.depth + 1,
        })
    }

    pub fn children(&self, prefix: Prefix) -> impl Iterator<Item = (u8, Prefix)> {
        let mut rest = Prefix {
            start: prefix.start + self.at(prefix).len(),
            ..prefix
        };
        std::iter::from_fn(move || {
            let byte = self.under(rest).first()?.0[rest.depth];
            let child = self.child(rest, byte)?;
            rest.start = child.end;
            Some((byte, child))
        })
    }

    pub fn walk(&self, prefix: Prefix, bytes: &[u8]) -> Option<Prefix> {
        bytes
            .iter()
            .try_fold(prefix, |at, &byte| self.child(at, byte))
    }
}
