//! Lists of tools' names, kept so that finding those that cover a tool does not try them all.

use std::collections::{BTreeSet, HashMap};

use crate::glob::{Glob, Piece};

#[derive(Debug, Default)]
pub struct Names {
    /// Each glob and the number of its list, by the text that the glob starts with.
    by_start: HashMap<String, Vec<(Glob, usize)>>,
    lengths: BTreeSet<usize>,
}

impl Names {
    pub fn new<'g>(lists: impl IntoIterator<Item = &'g Vec<Glob>>) -> Self {
        let mut names = Self::default();
        for (number, list) in lists.into_iter().enumerate() {
            for glob in list {
                let start = match glob.pieces.first() {
                    Some(Piece::Text(text)) => text.clone(),
                    _ => String::new(),
                };
                names.lengths.insert(start.len());
                let globs = names.by_start.entry(start).or_default();
                globs.push((glob.clone(), number));
            }
        }
        names
    }

    pub fn covers(&self, tool: &str) -> bool {
        self.matching(tool).next().is_some()
    }

    /// The numbers of the lists that cover `tool`, in order.
    pub fn covering(&self, tool: &str) -> BTreeSet<usize> {
        self.matching(tool).collect()
    }

    fn matching(&self, tool: &str) -> impl Iterator<Item = usize> {
        let starts = self.lengths.range(..=tool.len());
        let globs = starts.filter_map(|length| self.by_start.get(tool.get(..*length)?));
        let globs = globs.flatten().filter(|(glob, _)| glob.matches_name(tool));
        globs.map(|(_, number)| *number)
    }
}
