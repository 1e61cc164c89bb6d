//! The projection: a factorised proposal, conditioned on spelling one of some options.
//!
//! A state is a position and a prefix of the options; an arc is any token that extends the prefix,
//! so every tokenisation counts. Forward-backward over these gives each position's marginal, which
//! lets a later position settle an earlier one. Sums are in log space and `f64`: a refused value
//! leaves the permitted one less mass than `f32` can hold.

use std::ops::Range;

use coda_step::{Proposal, TokenId};
use rustc_hash::FxHashMap;

use crate::trie::{Prefix, Trie};

/// States kept at each position. The result is exact while no more than this many are reachable.
const BEAM: usize = 128;
/// Tokens kept of a row that lies past the end of a shorter option.
const OPEN_ROW: usize = 16;
/// Stands in for the logarithm of zero, so that some path always exists.
const FLOOR: f64 = -1e4;
/// Marginals below this are dropped.
const NEGLIGIBLE: f64 = 1e-9;

/// The conditioned proposal.
#[derive(Debug)]
pub(crate) struct Projected<'a> {
    /// The likeliest tokens.
    pub path: Vec<TokenId>,
    /// The marginal at each position of `path`, likeliest first.
    pub marginals: Vec<Vec<(TokenId, f32)>>,
    /// The logarithm of the probability that the proposal gave to all options together.
    pub log_mass: f64,
    /// The option that `path` spells, or the only one that it can go on to.
    pub option: Option<&'a [u8]>,
    /// The positions ran out before `path` spelt a whole option.
    pub is_partial: bool,
}

#[derive(Clone, Copy)]
struct State {
    prefix: Prefix,
    forward: f64,
    best: f64,
    /// The arc by which the best path came.
    via: usize,
}

#[derive(Clone, Copy)]
struct Arc {
    from: usize,
    token: TokenId,
    to: Prefix,
    log_prob: f64,
}

struct Layer {
    states: Vec<State>,
    arcs: Vec<Arc>,
}

/// Conditions `positions` of `proposal` on continuing `start` to one of `options`. The last token
/// may run past the option's end, as `",` does. `None` if the vocabulary cannot spell any.
pub(crate) fn project<'a>(
    tokens: &Trie<TokenId>,
    options: &'a Trie<()>,
    start: Prefix,
    proposal: &dyn Proposal,
    positions: Range<usize>,
) -> Option<Projected<'a>> {
    let layers = forward(tokens, options, start, proposal, positions.clone());
    let is_whole = |arc: &Arc| !options.at(arc.to).is_empty();
    let ends_path = |depth: usize, arc: &Arc| is_whole(arc) || depth + 1 == positions.len();

    let mut posteriors = vec![Vec::new(); layers.len()];
    let mut later: FxHashMap<Prefix, f64> = FxHashMap::default();
    let mut best: Option<(f64, usize, Arc)> = None;
    for (depth, layer) in layers.iter().enumerate().rev() {
        let mut backward = FxHashMap::default();
        for arc in &layer.arcs {
            let from = layer.states[arc.from];
            let onward = if ends_path(depth, arc) {
                let score = from.best + arc.log_prob;
                if best.is_none_or(|(most, ..)| score >= most) {
                    best = Some((score, depth, *arc));
                }
                0.0
            } else if let Some(&onward) = later.get(&arc.to) {
                onward
            } else {
                continue;
            };
            let sum = backward.entry(from.prefix).or_insert(f64::NEG_INFINITY);
            *sum = log_add(*sum, arc.log_prob + onward);
            posteriors[depth].push((arc.token, from.forward + arc.log_prob + onward));
        }
        later = backward;
    }
    let log_mass = *later.get(&start)?;
    let (_, depth, last) = best?;

    let mut path = vec![last.token];
    let mut from = last.from;
    for depth in (1..=depth).rev() {
        let arc = layers[depth - 1].arcs[layers[depth].states[from].via];
        path.push(arc.token);
        from = arc.from;
    }
    path.reverse();

    let rows = posteriors.iter().zip(positions).take(path.len());
    let under = options.under(last.to);
    Some(Projected {
        marginals: rows
            .map(|(arcs, position)| marginal(arcs, log_mass, proposal, position))
            .collect(),
        path,
        log_mass,
        option: (is_whole(&last) || under.len() == 1).then(|| &*under[0].0),
        is_partial: !is_whole(&last),
    })
}

fn forward(
    tokens: &Trie<TokenId>,
    options: &Trie<()>,
    start: Prefix,
    proposal: &dyn Proposal,
    positions: Range<usize>,
) -> Vec<Layer> {
    let mut moves: FxHashMap<Prefix, (Vec<TokenId>, Vec<Prefix>)> = FxHashMap::default();
    let mut layers = Vec::new();
    let mut states = vec![State {
        prefix: start,
        forward: 0.0,
        best: 0.0,
        via: 0,
    }];
    for position in positions {
        let mut arcs = Vec::new();
        let mut next: FxHashMap<Prefix, State> = FxHashMap::default();
        for (from, state) in states.iter().enumerate() {
            let (ids, targets) = moves.entry(state.prefix).or_insert_with(|| {
                let mut found = Default::default();
                extensions(tokens, tokens.root(), options, state.prefix, &mut found);
                found
            });
            let log_probs = proposal.log_probs(position, ids);
            for ((&token, &to), log_prob) in ids.iter().zip(&*targets).zip(log_probs) {
                // `max` also turns NaN into the floor.
                let log_prob = f64::from(log_prob).max(FLOOR);
                if options.at(to).is_empty() {
                    let reached = next.entry(to).or_insert(State {
                        prefix: to,
                        forward: f64::NEG_INFINITY,
                        best: f64::NEG_INFINITY,
                        via: 0,
                    });
                    reached.forward = log_add(reached.forward, state.forward + log_prob);
                    if state.best + log_prob > reached.best {
                        (reached.best, reached.via) = (state.best + log_prob, arcs.len());
                    }
                }
                arcs.push(Arc {
                    from,
                    token,
                    to,
                    log_prob,
                });
            }
        }
        let mut next: Vec<State> = next.into_values().collect();
        next.sort_by(|a, b| b.forward.total_cmp(&a.forward).then(a.via.cmp(&b.via)));
        next.truncate(BEAM);
        layers.push(Layer {
            states: std::mem::replace(&mut states, next),
            arcs,
        });
        if states.is_empty() {
            break;
        }
    }
    layers
}

/// Walks both tries together, gathering each token that fits and where it leads.
fn extensions(
    tokens: &Trie<TokenId>,
    token_prefix: Prefix,
    options: &Trie<()>,
    option_prefix: Prefix,
    found: &mut (Vec<TokenId>, Vec<Prefix>),
) {
    for (byte, to) in options.children(option_prefix) {
        let Some(spelt) = tokens.child(token_prefix, byte) else {
            continue;
        };
        if options.at(to).is_empty() {
            found.extend(tokens.at(spelt).iter().map(|entry| (entry.1, to)));
            extensions(tokens, spelt, options, to, found);
        } else {
            found.extend(tokens.under(spelt).iter().map(|entry| (entry.1, to)));
        }
    }
}

fn marginal(
    arcs: &[(TokenId, f64)],
    log_mass: f64,
    proposal: &dyn Proposal,
    position: usize,
) -> Vec<(TokenId, f32)> {
    let mut mass: FxHashMap<TokenId, f64> = FxHashMap::default();
    for &(token, log_weight) in arcs {
        *mass.entry(token).or_default() += (log_weight - log_mass).exp();
    }
    // Paths that have already ended leave this position as the model proposed it.
    let ended = 1.0 - mass.values().sum::<f64>();
    if ended > NEGLIGIBLE {
        for (token, log_prob) in proposal.top(position, OPEN_ROW) {
            *mass.entry(token).or_default() += ended * f64::from(log_prob).exp();
        }
    }
    mass.retain(|_, weight| *weight > NEGLIGIBLE);
    let total: f64 = mass.values().sum();
    let row = mass
        .iter()
        .map(|(&t, weight)| (t, (weight / total).ln() as f32));
    let mut row: Vec<_> = row.collect();
    row.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    row
}

fn log_add(a: f64, b: f64) -> f64 {
    a.max(b) + (-(a - b).abs()).exp().ln_1p()
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    /// Probabilities, a row for each position.
    struct Table(Vec<Vec<f64>>);

    impl Proposal for Table {
        fn log_probs(&self, position: usize, tokens: &[TokenId]) -> Vec<f32> {
            let row = &self.0[position];
            tokens
                .iter()
                .map(|&t| row[t as usize].ln() as f32)
                .collect()
        }

        fn top(&self, position: usize, count: usize) -> Vec<(TokenId, f32)> {
            let row = self.0[position].iter().map(|p| p.ln() as f32);
            let mut row: Vec<_> = (0..).zip(row).collect();
            row.sort_by(|a, b| b.1.total_cmp(&a.1));
            row.truncate(count);
            row
        }
    }

    fn tries(vocabulary: &[&str], options: &[String]) -> (Trie<TokenId>, Trie<()>) {
        let bytes = |text: &str| Box::from(text.as_bytes());
        (
            Trie::new(vocabulary.iter().map(|text| bytes(text)).zip(0..)),
            Trie::new(options.iter().map(|text| (bytes(text), ()))),
        )
    }

    #[test]
    fn equals_enumerating_every_sequence() {
        const VOCABULARY: [&str; 9] = ["a", "b", "c", ".", "ab", "bc", "c.", ".a", "ab"];
        let mut rng = StdRng::seed_from_u64(7);
        for _ in 0..300 {
            let length = rng.random_range(1..=4);
            let options: Vec<String> = (0..rng.random_range(1..=4))
                .map(|_| {
                    let letters = 0..rng.random_range(1..=4);
                    let word = letters.map(|_| *["a", "b", "c"].choose(&mut rng).unwrap());
                    word.collect::<String>() + "."
                })
                .collect();
            let mut row = || {
                let weights = VOCABULARY.map(|_| rng.random_range(0.05..1.0_f64).powi(3));
                weights.map(|w| w / weights.iter().sum::<f64>()).to_vec()
            };
            let table = Table((0..length).map(|_| row()).collect());

            let mut mass = 0.0;
            let mut marginals = vec![[0.0; 9]; length];
            for code in 0..9_usize.pow(length as u32) {
                let ids: Vec<_> = (0..length)
                    .map(|i| code / 9_usize.pow(i as u32) % 9)
                    .collect();
                let text: String = ids.iter().map(|&id| VOCABULARY[id]).collect();
                if options
                    .iter()
                    .any(|o| text.starts_with(o) || o.starts_with(&text))
                {
                    let p: f64 = ids.iter().zip(&table.0).map(|(&id, row)| row[id]).product();
                    mass += p;
                    ids.iter()
                        .zip(&mut marginals)
                        .for_each(|(&id, row)| row[id] += p);
                }
            }

            let (tokens, options) = tries(&VOCABULARY, &options);
            let projected = project(&tokens, &options, options.root(), &table, 0..length).unwrap();
            assert!((projected.log_mass.exp() / mass - 1.0).abs() < 1e-6);
            for (row, expected) in projected.marginals.iter().zip(marginals) {
                for (token, expected) in (0..).zip(expected) {
                    let found = row.iter().find(|entry| entry.0 == token);
                    let found = found.map_or(0.0, |entry| f64::from(entry.1).exp());
                    assert!((found - expected / mass).abs() < 1e-6);
                }
            }
        }
    }

    #[test]
    fn a_later_position_settles_an_earlier_one() {
        let (tokens, options) = tries(&["Al", "B", "ice", "ob"], &["Alice".into(), "Bob".into()]);
        let table = Table(vec![vec![0.6, 0.4, 0.0, 0.0], vec![0.0, 0.0, 0.1, 0.9]]);
        let projected = project(&tokens, &options, options.root(), &table, 0..2).unwrap();
        assert_eq!(projected.path, [1, 3]);
        assert!((projected.marginals[0][0].1.exp() - 0.36 / 0.42).abs() < 1e-6);
    }
}
