//! Cuts the user's own text into words, marks, quotations and values.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use coda_policy::Kind;
use regex::Regex;
use serde_json::Value;

use super::pasted::quotations;
use super::regex;
use crate::english::{among, is_function_word};

/// Earlier kinds win where two overlap.
const KINDS: [Kind; 5] = [Kind::Email, Kind::Url, Kind::Iban, Kind::Date, Kind::Path];
/// A longer quotation is a passage, not a name.
const NAME_WORDS: usize = 8;
const CURRENCIES: [(&str, &str); 5] = [
    ("USD", "$ usd dollar dollars bucks"),
    ("EUR", "€ eur euro euros"),
    ("GBP", "£ gbp pound pounds quid"),
    ("CHF", "chf franc francs"),
    ("JPY", "¥ jpy yen"),
];
const NUMERALS: &str = "zero one two three four five six seven eight nine ten eleven twelve";

/// What a token is.
#[derive(Debug, Clone, PartialEq)]
pub enum Shape {
    Word,
    Mark,
    /// A short quotation, which names something.
    Name,
    /// A quotation that may be someone else's words.
    Passage,
    /// A value of one of the policy language's kinds.
    Typed(Kind, Value),
    Phone,
    /// A time of day, as `HH:MM`.
    Clock(String),
}

#[derive(Debug, Clone)]
pub struct Token {
    /// As typed, without quotation marks or a possessive ending.
    pub text: String,
    /// A word or mark in lower case; empty for any other shape.
    pub word: String,
    pub shape: Shape,
    pub is_quoted: bool,
    pub is_possessive: bool,
    /// A number next to a currency.
    pub is_money: bool,
}

impl Token {
    fn new(text: &str, shape: Shape) -> Self {
        let is_plain = matches!(shape, Shape::Word | Shape::Mark);
        Self {
            text: text.into(),
            word: if is_plain {
                text.to_lowercase().replace('’', "'")
            } else {
                String::new()
            },
            shape,
            is_quoted: false,
            is_possessive: false,
            is_money: false,
        }
    }

    pub fn is(&self, words: &str) -> bool {
        among(words, &self.word)
    }

    /// The code of the currency that it names.
    pub fn currency(&self) -> Option<&'static str> {
        CURRENCIES
            .iter()
            .find(|(_, words)| self.is(words))
            .map(|(code, _)| *code)
    }

    pub fn kind(&self) -> Option<Kind> {
        match self.shape {
            Shape::Typed(kind, _) => Some(kind),
            _ => None,
        }
    }

    /// A word that could be part of a name.
    pub fn is_content(&self) -> bool {
        self.shape == Shape::Word && !is_function_word(&self.word)
    }

    pub fn is_capitalised(&self) -> bool {
        self.is_content() && self.text.starts_with(char::is_uppercase)
    }
}

pub fn tokens(text: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut done = 0;
    for quote in quotations(text) {
        unquoted(&text[done..quote.start], &mut tokens);
        done = quote.end;
        tokens.push(quoted(&text[quote]));
    }
    unquoted(&text[done..], &mut tokens);
    for at in 0..tokens.len() {
        let is_currency = |at: usize| {
            tokens
                .get(at)
                .is_some_and(|token| token.currency().is_some())
        };
        let is_marked = is_currency(at + 1) || is_currency(at.wrapping_sub(1));
        let token = &mut tokens[at];
        let has_code =
            token.text.contains(char::is_alphabetic) && token.text.contains(char::is_numeric);
        token.is_money = token.kind() == Some(Kind::Number) && (is_marked || has_code);
    }
    tokens
}

/// Whether `text` is a list of addresses and nothing else.
pub fn is_only_values(text: &str) -> bool {
    let mut tokens = Vec::new();
    unquoted(text, &mut tokens);
    tokens.iter().any(|token| token.kind().is_some())
        && tokens
            .iter()
            .all(|token| token.kind().is_some() || token.is(", and or"))
}

fn quoted(marked: &str) -> Token {
    let mut letters = marked.chars();
    letters.next();
    let inside = letters.as_str();
    let inside = inside
        .strip_suffix(['"', '\'', '`', '”', '“', '’', '»', '」'])
        .unwrap_or(inside);
    let mut parts = Vec::new();
    unquoted(inside.trim_end_matches([',', '.']), &mut parts);
    let holds_address = parts.iter().any(|part| {
        part.shape == Shape::Phone
            || matches!(part.kind(), Some(Kind::Email | Kind::Url | Kind::Iban))
    });
    let is_short = inside.split_whitespace().count() <= NAME_WORDS && !inside.contains('\n');
    let token = match parts.as_slice() {
        [only] if !matches!(only.shape, Shape::Word | Shape::Mark) => only.clone(),
        // A path with spaces in it.
        [first, .., last]
            if is_short
                && !holds_address
                && first.text.contains('/')
                && last.kind() == Some(Kind::Path) =>
        {
            Token::new(inside, Shape::Typed(Kind::Path, inside.into()))
        }
        _ if is_short && !holds_address => Token::new(inside, Shape::Name),
        _ => Token::new(inside, Shape::Passage),
    };
    Token {
        is_quoted: true,
        ..token
    }
}

fn unquoted(text: &str, tokens: &mut Vec<Token>) {
    static PHONE: LazyLock<Regex> =
        LazyLock::new(|| regex(r"\+[0-9][0-9 ()-]{6,18}[0-9]|\b[0-9]{3}-[0-9]{3}-[0-9]{4}\b"));
    let mut values = Values::default();
    // "Done.Now" is two sentences, not a file.
    static GLUED: LazyLock<Regex> = LazyLock::new(|| regex(r"^[a-z]+\.[A-Z][a-z]+$"));
    for kind in KINDS {
        for found in kind.find(text) {
            if GLUED.is_match(&text[found.span.clone()]) {
                let stop = found.span.start + text[found.span].find('.').unwrap_or_default();
                values.claim(stop..stop + 1, Shape::Mark);
                continue;
            }
            values.claim(found.span, Shape::Typed(kind, found.value));
        }
    }
    for phone in PHONE.find_iter(text) {
        values.claim(phone.range(), Shape::Phone);
    }
    for (span, time) in clock_times(text) {
        values.claim(span, Shape::Clock(time));
    }
    for found in Kind::Number.find(text) {
        values.claim(found.span, Shape::Typed(Kind::Number, found.value));
    }
    let mut done = 0;
    for (start, (end, shape)) in values.0 {
        words(&text[done..start], tokens);
        tokens.push(Token::new(&text[start..end], shape));
        done = end;
    }
    words(&text[done..], tokens);
}

/// The end and shape of each value, by its start.
#[derive(Default)]
struct Values(BTreeMap<usize, (usize, Shape)>);

impl Values {
    fn claim(&mut self, span: Range<usize>, shape: Shape) {
        let before = self.0.range(..span.end).next_back();
        if before.is_none_or(|(_, (end, _))| *end <= span.start) {
            self.0.insert(span.start, (span.end, shape));
        }
    }
}

fn clock_times(text: &str) -> impl Iterator<Item = (Range<usize>, String)> {
    static CLOCK: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?i-u)\b(\d\d?)(?::(\d\d))?(?:\x20?([ap])m)?\b"));
    CLOCK.captures_iter(text).filter_map(|parts| {
        let (minute, half) = (parts.get(2), parts.get(3));
        minute.or(half)?;
        let hour: u8 = parts[1].parse().ok()?;
        let hour = half.map_or(hour, |half| {
            hour % 12 + 12 * u8::from(half.as_str().eq_ignore_ascii_case("p"))
        });
        let minute = minute.map_or("00", |minute| minute.as_str());
        Some((parts.get(0)?.range(), format!("{hour:02}:{minute}")))
    })
}

fn words(text: &str, tokens: &mut Vec<Token>) {
    static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"[#@]?\w+(?:[-.'’&]\w+)*|\n|\S"));
    for word in WORD.find_iter(text).map(|word| word.as_str()) {
        let is_word = word.contains(char::is_alphanumeric);
        let mut token = Token::new(word, if is_word { Shape::Word } else { Shape::Mark });
        let owner = word.strip_suffix("'s").or(word.strip_suffix("’s"));
        if let Some(owner) = owner.filter(|_| token.is_content()) {
            token = Token {
                is_possessive: true,
                ..Token::new(owner, Shape::Word)
            };
        }
        // "one" is more often a pronoun.
        if let Some(number) = NUMERALS
            .split(' ')
            .position(|numeral| numeral == word)
            .filter(|n| *n != 1)
        {
            token = Token::new(word, Shape::Typed(Kind::Number, number.into()));
        }
        tokens.push(token);
    }
}
