//! Applying a remedy to the provisional reply: project the region, then move or drop the tail.

use coda_chat::syntax::{END, Framing};
use coda_step::{Step, TokenId};

use crate::{
    Lexicon,
    correction::FORCED_BELOW,
    fault::{Fault, Part, Remedy},
    lattice::project,
    line::{Cell, Choice, Line},
    recogniser::agrees,
    trie::Trie,
};

/// How far down a row to look for a token that does not open a call.
const ALTERNATIVES: usize = 16;

/// One remedy for one line.
pub(crate) struct Mender<'a, 'r> {
    pub lexicon: &'a Lexicon,
    pub framing: Framing,
    pub step: &'r Step<'r>,
    pub line: &'r Line<'a>,
    pub fault: &'r Fault,
    /// What follows the fault does not depend on it.
    pub keeps_tail: bool,
    /// The outcome hangs on how likely the model found the options, so they must be weighed even
    /// if there is only one.
    pub must_weigh: bool,
}

/// A line with the remedy applied. If its tail was dropped, the model writes that again.
pub(crate) struct Mended<'a> {
    pub line: Line<'a>,
    /// The first cell that changed.
    pub from: usize,
    /// The logarithm of the probability that the model gave the options, where it was asked.
    pub log_mass: Option<f64>,
}

/// Tokens for a region, with each one's distribution if that is not certain.
struct Region {
    tokens: Vec<TokenId>,
    marginals: Vec<Vec<(TokenId, f32)>>,
}

impl<'a> Mender<'a, '_> {
    /// `None` if the vocabulary cannot spell the remedy.
    pub fn mend(&self) -> Option<Mended<'a>> {
        let first = self.line.cells_of(&self.fault.span).start;
        let lead = &self.line.bytes[self.line.start_of(first)..self.fault.span.start];
        let (line, from, log_mass) = match (self.fault.remedy, self.fault.options.as_slice()) {
            (Remedy::Withhold, _) => return None,
            (Remedy::Avoid, _) => (self.avoid(first), first, None),
            (Remedy::Remove, _) => (self.spell(first, lead)?, first, Some(f64::NEG_INFINITY)),
            (_, [only]) if !self.must_weigh => {
                (self.spell(first, &[lead, only].concat())?, first, None)
            }
            _ => self.choose(first, lead)?,
        };
        Some(Mended {
            line,
            from,
            log_mass,
        })
    }

    fn choose(&self, mut from: usize, lead: &[u8]) -> Option<(Line<'a>, usize, Option<f64>)> {
        let options = self.fault.options.iter();
        let options = Trie::new(options.map(|option| ([lead, option].concat().into(), ())));

        // Earlier blocks left no rows. Keep what of them fits; where it stops fitting, rewind.
        let mut prefix = options.root();
        let source = loop {
            if let Some(source) = self.line.cells.get(from)?.source {
                break source;
            }
            let next = options.walk(prefix, self.line.bytes_of(from));
            match next.filter(|next| options.at(*next).is_empty()) {
                Some(next) => (prefix, from) = (next, from + 1),
                None => return Some((self.head(from), from, None)),
            }
        };
        let (proposal, positions) = (self.step.proposal, source..self.step.tokens.len());
        let projected = project(&self.lexicon.index, &options, prefix, proposal, positions)?;
        let rest = projected.option.map(|option| &option[prefix.depth..]);

        // With no evidence for any tokenisation, the model reads its tokenizer's own best.
        let is_blind = projected.log_mass < FORCED_BELOW.ln();
        let spelt = rest.filter(|_| is_blind || projected.is_partial);
        let line = spelt
            .and_then(|rest| self.spell(from, rest))
            .unwrap_or_else(|| {
                let written = self.lexicon.stream().bytes(&projected.path);
                let overshoot = rest.and_then(|rest| written.strip_prefix(rest));
                let region = Region {
                    tokens: projected.path,
                    marginals: projected.marginals,
                };
                self.with_tail(from, region, overshoot)
            });
        Some((line, from, Some(projected.log_mass)))
    }

    /// Writes `bytes` from cell `from` on, as the tokenizer would.
    fn spell(&self, from: usize, bytes: &[u8]) -> Option<Line<'a>> {
        let (rest, _) = self.line.after(self.fault.span.end);
        let is_exact = self.keeps_tail && self.fault.remedy != Remedy::Supply;
        let overshoot = if is_exact { rest } else { &[] };
        // A closing quote shares its token with what follows, so the model must pick that token.
        let is_last = self.line.cells_of(&self.fault.span).end >= self.line.cells.len();
        let is_open_ended = is_last && overshoot.is_empty() && self.fault.slot.part == Part::Value;
        if let Some(open) = bytes
            .strip_suffix(b"\"")
            .filter(|it| is_open_ended && it.len() > 1)
        {
            let region = Region {
                tokens: self.lexicon.stream().tokens(open)?,
                marginals: Vec::new(),
            };
            return Some(self.write(from, region));
        }
        let region = Region {
            tokens: self.lexicon.stream().tokens(&[bytes, overshoot].concat())?,
            marginals: Vec::new(),
        };
        Some(self.with_tail(from, region, Some(overshoot)))
    }

    /// Writes `region` from cell `from` on, then whatever of the tail still fits. `overshoot` is
    /// what the region holds beyond a whole option.
    fn with_tail(&self, from: usize, region: Region, overshoot: Option<&[u8]>) -> Line<'a> {
        let length = region.tokens.len();
        let head = self.write(from, region);
        let Some(overshoot) = overshoot.filter(|_| self.keeps_tail) else {
            return head;
        };
        let end = self.fault.span.end;
        let moved = || {
            self.line.bytes[end..].strip_prefix(overshoot)?;
            let (rest, cells) = self.line.after(end + overshoot.len());
            Some(join(&head, &self.lexicon.stream().tokens(rest)?, cells))
        };
        if self.fault.remedy != Remedy::Supply {
            return moved().unwrap_or(head);
        }
        // Was the region missing, or written wrongly? Whichever leaves more of a tail that reads.
        // A value is not made of what is left of another, nor a key given another's value.
        let is_punctuation = self.fault.slot.part == Part::Other;
        let rest = self
            .line
            .cells
            .get(from + length..)
            .filter(|_| is_punctuation);
        let in_place = rest.map(|rest| join(&head, &[], rest));
        let unread = |line: &Line<'_>| {
            let gap = self.lexicon.syntax().read(&line.bytes, self.framing).gap;
            gap.filter(|gap| !gap.is_cut)
                .map_or(0, |gap| line.bytes.len() - gap.at)
        };
        let gains = |line: &Line<'_>| match unread(line) {
            0 => true,
            unread => {
                let read = line.bytes.get(head.bytes.len()..line.bytes.len() - unread);
                is_punctuation && read.is_some_and(|read| !read.trim_ascii().is_empty())
            }
        };
        let tails = moved().into_iter().chain(in_place).filter(gains);
        tails.min_by_key(unread).unwrap_or(head)
    }

    fn write(&self, from: usize, Region { tokens, marginals }: Region) -> Line<'a> {
        let mut line = self.head(from);
        let source = self.line.cells.get(from).and_then(|cell| cell.source);
        // Each position's likeliest token is what gets emitted, so together they must be a path.
        let firsts = marginals.iter().map(|row| row.first().map(|entry| entry.0));
        let is_path = firsts.eq(tokens.iter().copied().map(Some));
        let mut marginals = marginals.into_iter().filter(|_| is_path);
        for (offset, token) in tokens.into_iter().enumerate() {
            let source = source.map(|source| source + offset);
            let choice = Choice {
                rule: self.fault.refusal.rule.clone(),
                weights: marginals.next().unwrap_or_else(|| vec![(token, 0.0)]),
            };
            let source = source.filter(|&source| source < self.step.tokens.len());
            line.push(token, source, Some(choice.into()));
        }
        line
    }

    fn avoid(&self, from: usize) -> Line<'a> {
        let stream = self.lexicon.stream();
        let Some(source) = self.line.cells[from].source else {
            return self.head(from);
        };
        let opener = self.lexicon.syntax().call_opener();
        let row = self.step.proposal.top(source, ALTERNATIVES).into_iter();
        let other = row.map(|(token, _)| token).find(|&token| {
            let bytes = stream.bytes(&[token]);
            !agrees(bytes.trim_ascii_start(), opener)
        });
        let tokens = other.map(|token| vec![token]);
        let region = Region {
            tokens: tokens.or_else(|| stream.tokens(&[END])).unwrap_or_default(),
            marginals: Vec::new(),
        };
        self.write(from, region)
    }

    fn head(&self, cells: usize) -> Line<'a> {
        let mut line = self.line.clone();
        line.truncate(cells);
        line
    }
}

fn join<'a>(head: &Line<'a>, tokens: &[TokenId], cells: &[Cell]) -> Line<'a> {
    let mut line = head.clone();
    for &token in tokens {
        line.push(token, None, None);
    }
    line.extend(cells);
    line
}
