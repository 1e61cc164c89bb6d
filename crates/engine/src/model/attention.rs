//! Self-attention, in every variant that the families have.

use std::ops::Range;

use super::layers::{Linear, Norm};
use super::rope::Rope;
use crate::backend::{Backend, FORGOTTEN_TOGETHER, Heads, Result};

/// A sliding layer keeps this many windows, so that a retry seldom has to read a prompt again.
const KEPT_WINDOWS: usize = 16;

/// Which positions a token can see.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sight {
    /// Its own block and all before, with blocks counted from position 0. Size 1 is causal.
    Blocks(usize),
    /// Everything in the pass, and all before it.
    Canvas,
}

/// The tokens of one pass through the layers.
#[derive(Debug, Clone)]
pub(crate) struct Scope<'a> {
    pub positions: Range<usize>,
    pub sight: Sight,
    /// The only rows whose output is needed. The others just leave their keys and values.
    pub wanted: Option<&'a [usize]>,
}

impl Scope<'_> {
    /// The needed rows of `x`.
    pub fn narrow<B: Backend>(&self, backend: &B, x: B::Rows) -> Result<B::Rows> {
        match self.wanted {
            Some(rows) => backend.select(&x, rows),
            None => Ok(x),
        }
    }

    /// The number of needed rows.
    pub fn count(&self) -> usize {
        self.wanted.map_or(self.positions.len(), <[usize]>::len)
    }

    fn span(&self, row: usize, window: Option<usize>) -> Range<usize> {
        let position = self.positions.start + row;
        // Every position of a canvas sees the same window of the cache.
        let (anchor, end) = match self.sight {
            Sight::Blocks(size) => (position, (position + 1).next_multiple_of(size)),
            Sight::Canvas => (self.positions.start, self.positions.end),
        };
        window.map_or(0, |window| (anchor + 1).saturating_sub(window))..end
    }
}

pub(crate) struct Attention<B: Backend> {
    pub heads: Heads,
    pub query: Linear<B>,
    pub key: Linear<B>,
    /// `None` where the values are the keys' raw projection.
    pub value: Option<Linear<B>>,
    pub output: Linear<B>,
    /// For each head of the queries, the keys and the values.
    pub norms: [Option<Norm<B>>; 3],
    pub rope: Rope,
    pub window: Option<usize>,
    pub cache: B::Cache,
    /// The position that the cache begins at.
    pub forgotten: usize,
}

impl<B: Backend> Attention<B> {
    /// The first position, other than zero, whose window is still in the cache.
    pub fn earliest_start(&self) -> usize {
        let window = self.window.filter(|_| self.forgotten > 0);
        window.map_or(0, |window| self.forgotten + window)
    }

    /// Drops what lies too far before a pass that begins at `start`, a window or so at a time.
    fn slide(&mut self, backend: &B, start: usize) -> Result<()> {
        let Some(window) = self.window.filter(|_| start > 0) else {
            self.forgotten = 0;
            return Ok(());
        };
        let step = window.next_multiple_of(FORGOTTEN_TOGETHER);
        let stale = start.saturating_sub(KEPT_WINDOWS * window) / step * step;
        if stale > self.forgotten {
            backend.forget(&mut self.cache, stale - self.forgotten)?;
            self.forgotten = stale;
        }
        Ok(())
    }

    /// Caches the keys and values of `x`, and attends from its needed rows; `None` if there are none.
    pub fn forward(
        &mut self,
        backend: &B,
        x: &B::Rows,
        scope: &Scope<'_>,
    ) -> Result<Option<B::Rows>> {
        self.slide(backend, scope.positions.start)?;
        let [queries, keys, values] = match &self.value {
            Some(value) => Linear::forward_all(backend, x, [&self.query, &self.key, value])?,
            None => {
                let [queries, keys] = Linear::forward_all(backend, x, [&self.query, &self.key])?;
                [queries, keys.clone(), keys]
            }
        };
        let [query_norm, key_norm, value_norm] = &self.norms;
        let normed = |x: B::Rows, norm: &Option<Norm<B>>| match norm {
            Some(norm) => norm.forward(backend, &x),
            None => Ok(x),
        };
        let (cos, sin) = self.rope.angles(backend, scope.positions.clone())?;
        let keys = backend.rotate(normed(keys, key_norm)?, self.heads.width, &cos, &sin)?;
        backend.remember(
            &mut self.cache,
            scope.positions.start - self.forgotten,
            &keys,
            &normed(values, value_norm)?,
        )?;
        if scope.count() == 0 {
            return Ok(None);
        }

        let queries = backend.rotate(normed(queries, query_norm)?, self.heads.width, &cos, &sin)?;
        let rows = (0..scope.count()).map(|index| scope.wanted.map_or(index, |rows| rows[index]));
        let spans: Vec<_> = (rows.map(|row| scope.span(row, self.window)))
            .map(|span| span.start - self.forgotten..span.end - self.forgotten)
            .collect();
        let attended = backend.attend(&self.cache, &scope.narrow(backend, queries)?, &spans)?;
        self.output.forward(backend, &attended).map(Some)
    }
}
