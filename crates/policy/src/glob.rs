//! Globs, matched by carrying the set of reachable offsets through the pieces: no backtracking.

use crate::limits;

/// One element of a glob as written.
#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    Text(String),
    One,
    Star,
    DoubleStar,
    Slot(String),
}

/// Splits a glob. `[*]`, `[?]`, `[{]` and `[[]` stand for the character in the brackets.
pub fn tokens(glob: &str, question_is_wild: bool) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    let mut chars = glob.chars();
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        let literal = match (c, rest.as_bytes()) {
            ('[', [escaped @ (b'*' | b'?' | b'{' | b'['), b']', ..]) => {
                chars.nth(1);
                char::from(*escaped)
            }
            ('*', _) => {
                chars = rest.trim_start_matches('*').chars();
                tokens.push(if rest.starts_with('*') {
                    Token::DoubleStar
                } else {
                    Token::Star
                });
                continue;
            }
            ('?', _) if question_is_wild => {
                tokens.push(Token::One);
                continue;
            }
            ('{', _) => {
                let (name, rest) = rest
                    .split_once('}')
                    .ok_or("a `{` is never closed; write `[{]` for the character")?;
                tokens.push(Token::Slot(name.to_owned()));
                chars = rest.chars();
                continue;
            }
            _ => c,
        };
        match tokens.last_mut() {
            Some(Token::Text(text)) => text.push(literal),
            _ => tokens.push(Token::Text(literal.into())),
        }
    }
    Ok(tokens)
}

/// The characters that a wildcard or a slot may not cover.
pub type Stops = &'static str;

/// One element of a compiled glob.
#[derive(Debug, Clone, PartialEq)]
pub enum Piece {
    Text(String),
    /// One character.
    One(Stops),
    /// Any number of characters.
    Run(Stops),
    /// Nothing, or `/` and a run.
    Under(Stops),
    /// Nothing, or a run and `/`.
    Folders,
    /// One of the values in a pool.
    Slot(usize, Stops),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Glob {
    pub pieces: Vec<Piece>,
}

impl Glob {
    /// A glob over tool names, which has no slots.
    pub fn of_names(glob: &str) -> Result<Self, String> {
        let pieces = tokens(glob, true)?.into_iter().map(|token| match token {
            Token::Text(text) => Ok(Piece::Text(text)),
            Token::One => Ok(Piece::One("")),
            Token::Star | Token::DoubleStar => Ok(Piece::Run("")),
            Token::Slot(_) => Err("a tool's name cannot hold a `{slot}`".to_owned()),
        });
        Ok(Self {
            pieces: pieces.collect::<Result<_, _>>()?,
        })
    }

    pub fn has_wildcard(&self) -> bool {
        self.pieces
            .iter()
            .any(|piece| !matches!(piece, Piece::Text(_) | Piece::Slot(..)))
    }

    pub fn matches_name(&self, name: &str) -> bool {
        self.matches(name, |_, _| Vec::new())
    }

    /// Whether all of `text` matches. `slot` gives the lengths of a pool's values that start a text.
    pub fn matches(&self, text: &str, slot: impl Fn(usize, &str) -> Vec<usize>) -> bool {
        match self.pieces.as_slice() {
            [Piece::Text(only)] => return only == text,
            [Piece::Text(first), ..] if !text.starts_with(first) => return false,
            _ if text.len() > limits::VALUE_BYTES => return false,
            _ => {}
        }
        let mut reached = vec![0];
        for piece in &self.pieces {
            reached = advance(piece, text, &reached, &slot);
        }
        reached.last() == Some(&text.len())
    }
}

/// The offsets, in order, at which `piece` can end when it starts at one of `starts`.
fn advance(
    piece: &Piece,
    text: &str,
    starts: &[usize],
    slot: &impl Fn(usize, &str) -> Vec<usize>,
) -> Vec<usize> {
    let rests = || {
        starts
            .iter()
            .filter_map(|start| Some((*start, text.get(*start..)?)))
    };
    let after = |word: &str| {
        rests()
            .filter(|(_, rest)| rest.starts_with(word))
            .map(|(at, _)| at + word.len())
            .collect::<Vec<_>>()
    };
    let mut ends = match piece {
        Piece::Text(word) => return after(word),
        Piece::Run(stops) => return run(text, starts, stops),
        Piece::One(stops) => {
            let step = |(at, rest): (usize, &str)| {
                Some(
                    at + rest
                        .chars()
                        .next()
                        .filter(|c| !stops.contains(*c))?
                        .len_utf8(),
                )
            };
            return rests().filter_map(step).collect();
        }
        Piece::Under(stops) => [starts, &run(text, &after("/"), stops)].concat(),
        Piece::Folders => {
            let mut ends = run(text, starts, "");
            ends.retain(|end| text.get(..*end).is_some_and(|lead| lead.ends_with('/')));
            [starts, &ends].concat()
        }
        Piece::Slot(pool, stops) => {
            let mut ends = Vec::new();
            for (at, rest) in rests() {
                let values = slot(*pool, rest)
                    .into_iter()
                    .filter_map(|length| rest.get(..length));
                let values = values.filter(|value| !value.contains(|c| stops.contains(c)));
                ends.extend(values.map(|value| at + value.len()));
            }
            ends
        }
    };
    ends.sort_unstable();
    ends.dedup();
    ends
}

fn run(text: &str, starts: &[usize], stops: Stops) -> Vec<usize> {
    let mut ends: Vec<usize> = Vec::with_capacity(text.len() + 1);
    for &start in starts {
        if ends.last().is_some_and(|last| *last >= start) {
            continue;
        }
        ends.push(start);
        let rest = text.get(start..).unwrap_or_default().char_indices();
        ends.extend(
            rest.take_while(|(_, c)| !stops.contains(*c))
                .map(|(at, c)| start + at + c.len_utf8()),
        );
    }
    ends
}
