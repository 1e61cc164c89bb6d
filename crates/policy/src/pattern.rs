//! The globs of `like` and `except`, fitted to a kind.
//!
//! Each wildcard is swapped for a word, the glob goes through the kind's own normaliser, and the
//! words are swapped back. So both sides are normalised alike, by one piece of code.

use crate::evidence::View;
use crate::glob::{Glob, Piece, Stops, Token, tokens};
use crate::kind::{Kind, Reading, number, path, url};
use crate::text::{fold, links};

const STAND_IN: &str = "zqxjw";

/// Whether a pattern admits values or subtracts them. One that subtracts matches generously.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    Like,
    Except,
}

/// Gives the pool for a slot's source, read in a given way.
pub type Slots<'a> = dyn FnMut(&str, Reading) -> Result<usize, String> + 'a;

#[derive(Debug)]
pub struct Pattern {
    pub glob: Glob,
    reading: Reading,
    /// Where a path must start. `None` when a slot says.
    root: Option<String>,
    names_query: bool,
    /// Whether the wildcards stand for prose, which the link rule covers.
    pub is_prose: bool,
}

impl Pattern {
    pub fn compile(
        written: &str,
        reading: Reading,
        purpose: Purpose,
        slots: &mut Slots<'_>,
    ) -> Result<Self, String> {
        let tokens = tokens(written, reading.kind != Some(Kind::Url))?;
        let is_wild = |token: &&Token| !matches!(token, Token::Text(_));
        let draft: String = tokens
            .iter()
            .map(|token| match token {
                Token::Text(text) => text,
                _ => STAND_IN,
            })
            .collect();
        let normal = normalize(&draft, reading, purpose).ok_or_else(|| {
            format!(
                "{written:?} can never match {}",
                reading.kind.map_or("a value", Kind::noun)
            )
        })?;
        let wild: Vec<&Token> = tokens.iter().filter(is_wild).collect();
        if normal.matches(STAND_IN).count() != wild.len() || splits_a_label(&normal, reading) {
            return Err(format!("{written:?} has a wildcard where none can match"));
        }
        let leads = matches!(tokens.first(), Some(Token::Slot(_)))
            && matches!(reading.kind, Some(Kind::Url | Kind::Path));
        let mut pieces = Vec::new();
        let mut done = 0;
        for ((at, _), token) in normal.match_indices(STAND_IN).zip(wild) {
            let (lead, rest) = (
                normal.get(..at).unwrap_or_default(),
                normal.get(at + STAND_IN.len()..).unwrap_or_default(),
            );
            let place = Place::of(reading.kind, lead, rest);
            let whole = leads && done == 0;
            if !whole {
                pieces.extend(
                    lead.get(done..)
                        .filter(|text| !text.is_empty())
                        .map(|text| Piece::Text(text.into())),
                );
            }
            done = at + STAND_IN.len();
            pieces.push(match token {
                Token::One => Piece::One(place.narrow),
                Token::Slot(name) if whole => Piece::Slot(slots(name, reading)?, ""),
                Token::Slot(name) => {
                    let ignore_case =
                        reading.ignore_case || place.is_host || purpose == Purpose::Except;
                    Piece::Slot(
                        slots(
                            name,
                            Reading {
                                kind: None,
                                ignore_case,
                            },
                        )?,
                        place.wide,
                    )
                }
                Token::DoubleStar => Piece::Run(place.wide),
                _ => Piece::Run(place.narrow),
            });
            if leads && purpose == Purpose::Except {
                return Err(format!(
                    "{written:?} starts with a slot; in `except`, start with `**/` or a host"
                ));
            }
        }
        pieces.extend(
            normal
                .get(done..)
                .filter(|text| !text.is_empty())
                .map(|text| Piece::Text(text.into())),
        );

        let mut pattern = Self {
            root: (!leads).then(|| path::root(&normal).to_owned()),
            names_query: normal.contains('?'),
            is_prose: matches!(reading.kind, None | Some(Kind::Span))
                && pieces
                    .iter()
                    .any(|piece| matches!(piece, Piece::Run(_) | Piece::One(_)))
                && !links::find(&draft)
                    .iter()
                    .any(|link| link.span.len() == draft.len()),
            glob: Glob { pieces },
            reading,
        };
        pattern.fit_segments(&draft, purpose);
        Ok(pattern)
    }

    /// Lets `**` match no segment at all, and makes a site or an excepted folder cover its contents.
    fn fit_segments(&mut self, draft: &str, purpose: Purpose) {
        let deep = match self.reading.kind {
            Some(Kind::Url) => "?#",
            Some(Kind::Path) => "",
            _ => return,
        };
        let mut rest = std::mem::take(&mut self.glob.pieces).into_iter().peekable();
        let pieces = &mut self.glob.pieces;
        if purpose == Purpose::Except && deep.is_empty() && self.root.as_deref() == Some("") {
            pieces.push(Piece::Folders);
        }
        while let Some(piece) = rest.next() {
            let ends_segment = rest.peek().is_none_or(
                |next| matches!(next, Piece::Text(text) if text.starts_with(['/', '?'])),
            );
            match (
                piece == Piece::Run(deep) && ends_segment,
                pieces.last_mut(),
                rest.peek_mut(),
            ) {
                (true, Some(Piece::Text(text)), _) if text.ends_with('/') => {
                    text.pop();
                    pieces.push(Piece::Under(deep));
                }
                (true, None | Some(Piece::Folders), Some(Piece::Text(text)))
                    if text.starts_with('/') =>
                {
                    text.remove(0);
                    pieces.push(Piece::Folders);
                }
                _ => pieces.push(piece),
            }
        }
        let is_site = !deep.is_empty() && !draft.contains(['/', '?', '#']);
        if is_site || (purpose == Purpose::Except && (deep.is_empty() || !self.names_query)) {
            if let Some(Piece::Text(text)) = pieces.last_mut() {
                text.truncate(text.trim_end_matches('/').len());
            }
            pieces.push(Piece::Under(deep));
        }
    }

    /// Whether this `like` admits the value whose key is `key`.
    pub fn admits(&self, key: &str, view: View<'_>) -> bool {
        let matches = |text: &str| {
            self.glob
                .matches(text, |pool, rest| view.slot_lengths(pool, rest))
        };
        match self.reading.kind {
            Some(Kind::Path) => {
                let same_root = |root: &String| {
                    root.trim_end_matches("/") == path::root(key).trim_end_matches('/')
                        && root.is_empty() == path::root(key).is_empty()
                };
                // Under a slot, a `..` can only be the slot's own.
                self.root.as_ref().map_or(!key.contains("../.."), same_root) && matches(key)
            }
            Some(Kind::Url) => {
                let open_ended = matches!(
                    self.glob.pieces.last(),
                    Some(Piece::Run(_) | Piece::Under(_))
                );
                let is_anchor = |anchor: &str| {
                    anchor
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "-_.:%".contains(c))
                };
                let page = key
                    .split_once('#')
                    .filter(|(_, anchor)| open_ended && is_anchor(anchor));
                self.reading
                    .find_map(page.map_or(key, |(page, _)| page), |key| {
                        matches(key).then_some(())
                    })
                    .is_some()
            }
            Some(Kind::Date) => matches(key) || key.get(..10).is_some_and(matches),
            _ => matches(key),
        }
    }

    /// Whether this `except` subtracts the value whose key is `key`. In doubt, it does.
    pub fn subtracts(&self, key: &str, view: View<'_>) -> bool {
        let matches = |text: &str| {
            text.len() > crate::limits::VALUE_BYTES
                || self
                    .glob
                    .matches(text, |pool, rest| view.slot_lengths(pool, rest))
        };
        self.pools().any(|pool| view.is_empty(pool))
            || match self.reading.kind {
                Some(Kind::Url) => matches(&url::blur(key, self.names_query)),
                Some(Kind::Path) => {
                    // A relative path may lead anywhere, so it cannot be cleared of an absolute rule.
                    let is_absolute = |root: &str| root == "/" || root.ends_with(":/");
                    let unplaced = self.root.as_deref().is_some_and(|root| root == "/")
                        && !is_absolute(path::root(key));
                    unplaced || matches(&path::blur(key))
                }
                Some(Kind::Email) => {
                    let untagged = key.split_once('@').and_then(|(local, domain)| {
                        Some(format!("{}@{domain}", local.split_once('+')?.0))
                    });
                    matches(&fold(key)) || untagged.is_some_and(|address| matches(&fold(&address)))
                }
                Some(Kind::Date) => matches(&fold(key)) || key.get(..10).is_some_and(matches),
                _ => matches(&fold(key)) || matches(fold(key).trim()),
            }
    }

    /// The pools that fill its slots.
    pub fn pools(&self) -> impl Iterator<Item = usize> {
        self.glob.pieces.iter().filter_map(|piece| match piece {
            Piece::Slot(pool, _) => Some(*pool),
            _ => None,
        })
    }
}

fn normalize(draft: &str, reading: Reading, purpose: Purpose) -> Option<String> {
    let is_wild = draft.contains(STAND_IN);
    let normal = match reading.kind {
        None => draft.to_owned(),
        Some(Kind::Email) if draft == STAND_IN => draft.to_owned(),
        Some(Kind::Iban) if is_wild => draft
            .replace(' ', "")
            .to_uppercase()
            .replace(&STAND_IN.to_uppercase(), STAND_IN),
        Some(Kind::Date) if is_wild => draft.replacen('T', " ", 1),
        Some(Kind::Number) if is_wild => draft.to_owned(),
        Some(kind) => kind.normalize(draft)?,
    };
    Some(match (purpose, reading.kind) {
        (Purpose::Except, Some(Kind::Url)) => url::blur(&normal, normal.contains('?')),
        (Purpose::Except, Some(Kind::Path)) => path::blur(&normal),
        (Purpose::Except, _) => fold(&normal),
        _ if reading.ignore_case => normal.to_lowercase(),
        _ => normal,
    })
}

/// Whether a wildcard sits in an international label, whose encoding it would break, or ends an IP
/// address, where it would admit a name such as `10.0.other.test`.
fn splits_a_label(normal: &str, reading: Reading) -> bool {
    let host = match reading.kind {
        Some(Kind::Url) => normal.split('/').nth(2),
        Some(Kind::Email) => normal.split('@').nth(1),
        _ => None,
    };
    host.is_some_and(|host| {
        let mut labels = host.split('.');
        labels
            .clone()
            .any(|label| label.starts_with("xn--") && label.contains(STAND_IN))
            || (labels.next().is_some_and(number::is_digits)
                && labels
                    .next_back()
                    .is_some_and(|last| last.starts_with(STAND_IN)))
    })
}

/// What a wildcard may not cross where it stands.
struct Place {
    /// For `*` and `?`.
    narrow: Stops,
    /// For `**` and slots.
    wide: Stops,
    is_host: bool,
}

impl Place {
    fn of(kind: Option<Kind>, lead: &str, rest: &str) -> Self {
        let part = |narrow, wide| Self {
            narrow,
            wide,
            is_host: false,
        };
        let host = |first: bool| {
            // Only a whole first label stands for several, so `wiki.example*` gains no `.other.test`.
            let whole = first && (rest.is_empty() || rest.starts_with(['.', '/', ':']));
            let stops = if whole { "/:?#@" } else { "/:?#@." };
            Self {
                narrow: stops,
                wide: stops,
                is_host: true,
            }
        };
        match kind {
            Some(Kind::Path) => part("/", ""),
            Some(Kind::Email) if lead.contains('@') => host(lead.ends_with('@')),
            Some(Kind::Email) => Self {
                is_host: true,
                ..part("", "")
            },
            Some(Kind::Url) if lead.contains('#') => part("", ""),
            Some(Kind::Url) if lead.contains('?') => part("&;#", "#"),
            Some(Kind::Url) if lead.matches('/').count() > 2 => part("/?#", "?#"),
            Some(Kind::Url) => host(lead.ends_with("//")),
            _ => part("", ""),
        }
    }
}
