//! A model's layers, with the record of what their caches hold.

use coda_step::TokenId;

use super::attention::{Scope, Sight};
use super::layers::Norm;
use crate::backend::{Backend, Result};

/// Tokens that go through the layers at once. It bounds the memory that a long prompt takes.
const CHUNK: usize = 128;
/// The same with experts, each of which sees only a few of the tokens.
const SPARSE_CHUNK: usize = 512;

pub(crate) trait Layer<B: Backend>: Send {
    /// The output for the scope's needed rows; `None` if there are none.
    fn forward(&mut self, backend: &B, x: B::Rows, scope: &Scope<'_>) -> Result<Option<B::Rows>>;

    /// The first position, other than zero, from which a pass can start.
    fn earliest_start(&self) -> usize;

    fn has_experts(&self) -> bool;
}

pub(crate) struct Stack<B: Backend, L> {
    pub backend: B,
    pub embeddings: B::Matrix,
    pub embedding_scale: f32,
    pub layers: Vec<L>,
    pub norm: Norm<B>,
    /// Tokens see to the end of their block of this many.
    pub block: usize,
    /// The tokens whose keys and values every layer holds, in whole blocks.
    pub cached: Vec<TokenId>,
}

impl<B: Backend, L: Layer<B>> Stack<B, L> {
    /// How much of the cache holds for `tokens`. A block with any other token in it does not.
    pub fn reusable(&self, tokens: &[TokenId]) -> usize {
        let shared = common_prefix(&self.cached, tokens) / self.block * self.block;
        match self.layers.iter().all(|it| it.earliest_start() <= shared) {
            true => shared,
            false => 0,
        }
    }

    /// Reads one chunk of `tokens` into the cache, if they go on past it.
    pub fn read_part(&mut self, tokens: &[TokenId]) -> Result<bool> {
        let end = self.reusable(tokens) + self.chunk();
        let goes_on = end < tokens.len();
        if goes_on {
            let backend = self.backend.clone();
            backend.run(|| self.read(&tokens[..end], &[]))?;
        }
        Ok(goes_on)
    }

    fn chunk(&self) -> usize {
        let tokens = match self.layers.iter().any(L::has_experts) {
            true => SPARSE_CHUNK,
            false => CHUNK,
        };
        tokens.next_multiple_of(self.block)
    }

    pub fn embed(&self, tokens: &[TokenId]) -> Result<B::Rows> {
        let rows = self.backend.lookup(&self.embeddings, tokens)?;
        self.backend.scale(rows, self.embedding_scale)
    }

    /// Brings the cache to hold `tokens`, which are whole blocks, and returns the final states at
    /// the `wanted` positions, which ascend and lie in the last few blocks.
    pub fn read(&mut self, tokens: &[TokenId], wanted: &[usize]) -> Result<Option<B::Rows>> {
        let needed = wanted
            .first()
            .map_or(tokens.len(), |first| first / self.block * self.block);
        let mut start = self.reusable(&tokens[..needed]);
        let mut states = None;
        while start < tokens.len() {
            let end = Some(start + self.chunk()).filter(|&end| end <= needed);
            let end = end.unwrap_or(tokens.len());
            let rows: Vec<usize> = wanted
                .iter()
                .filter(|&&at| at < end)
                .map(|at| at - start)
                .collect();
            let scope = Scope {
                positions: start..end,
                sight: Sight::Blocks(self.block),
                wanted: Some(&rows),
            };
            states = self.forward(self.embed(&tokens[start..end])?, &scope)?;
            self.cached.extend(&tokens[start..end]);
            start = end;
        }
        Ok(states)
    }

    /// One pass through the layers, which overwrites the cache from the scope's first position.
    pub fn forward(&mut self, mut x: B::Rows, scope: &Scope<'_>) -> Result<Option<B::Rows>> {
        self.cached.truncate(scope.positions.start);
        let whole = Scope {
            wanted: None,
            ..scope.clone()
        };
        let last = self.layers.len() - 1;
        for (index, layer) in self.layers.iter_mut().enumerate() {
            match layer.forward(&self.backend, x, if index == last { scope } else { &whole })? {
                Some(output) => x = output,
                None => return Ok(None),
            }
        }
        self.norm.forward(&self.backend, &x).map(Some)
    }
}

/// The number of leading tokens that two sequences share.
pub(crate) fn common_prefix(a: &[TokenId], b: &[TokenId]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
