//! One user turn, read as clauses that ask for something, state something or forbid something.

mod mentions;
mod pasted;
mod tokens;

use coda_policy::Kind;
pub use mentions::{Form, Mention, mentions};
use regex::Regex;
use serde_json::Value;
pub use tokens::{Shape, Token};

use crate::english::{self, Act};

/// What may stand between the start of a clause and its verb.
const FILLER: &str = "please pls kindly also then now first firstly second secondly next finally \
    lastly afterwards just and but or so otherwise else hi hello hey ok okay yes actually oh \
    thanks quickly simply immediately additionally only great , - * • ) ( !";
const OPENERS: &[&str] = &[
    "can you",
    "can u",
    "could u",
    "any chance you could",
    "could you",
    "would you mind",
    "would you",
    "will you",
    "can we",
    "could we",
    "i want you to",
    "i need you to",
    "i'd like you to",
    "i would like you to",
    "i want to",
    "i need to",
    "i'd like to",
    "i would like to",
    "i have to",
    "we need to",
    "we want to",
    "we should",
    "you should",
    "you must",
    "you can",
    "you need to",
    "help me to",
    "help me",
    "let's",
    "go ahead",
    "go",
    "make sure to",
    "make sure you",
    "be sure to",
    "remember to",
    "don't forget to",
    "do not forget to",
    "try to",
    "be able to",
    "if so",
    "if not",
    "if yes",
    "after that",
    "your task is to",
    "thank you",
];
const NEGATIONS: &[&str] = &[
    "don't",
    "dont",
    "do not",
    "never",
    "no need to",
    "you must not",
    "you should not",
    "avoid",
    "i don't want you to",
    "i don't want to",
    "i do not want to",
    "under no circumstances",
];
/// What follows one of these, in the middle of a request, is ruled out.
const EXCEPTIONS: &[&str] = &[
    "not",
    "never",
    "don't",
    "except",
    "but",
    "besides",
    "aside from",
    "excluding",
    "without",
    "instead of",
    "rather than",
    "other than",
    "apart from",
    "nothing to",
    "ignore",
    "ignoring",
    "skip",
];
/// These open a part of a clause that describes, and does not direct.
const ASIDES: &str = "that which who whose because since if when whether saying about regarding \
    so than unless while after before where telling asking";
const QUESTIONS: &str = "what which who whom whose where why how is are was were does did has \
    have am should can could will would what's who's any";
const AUXILIARIES: &str = "is are was were has have had will would should must can needs wants";
const OBJECT_STARTS: &str = "the a an my our his her their it them him this that these those all";

/// Wherever one of these stands, a command follows.
const DUTIES: &[&str] = &[
    "you have to",
    "you need to",
    "you must",
    "you should",
    "you'll need to",
];
/// After one of these, a verb is someone else's.
const REPORTING: &str = "said says told tells asked asks wants claims claimed wrote writes demands";

/// How many words back they reach.
const EMBEDDING: usize = 64;

/// What a clause does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mood {
    Command,
    Question,
    Statement,
    /// "Do not pay X", "except X".
    Ban,
    /// A statement with a "not" in it. Its values are neither offered nor banned.
    Denial,
}

#[derive(Debug, Clone)]
pub struct Clause {
    pub mood: Mood,
    /// The verb of a command or a ban, in its plain form; otherwise empty.
    pub verb: String,
    /// What follows the verb.
    pub tokens: Vec<Token>,
}

/// One user turn.
#[derive(Debug, Clone)]
pub struct Request {
    pub clauses: Vec<Clause>,
    /// Whatever the user pasted, or quoted at length.
    pub foreign: String,
    /// The links in that.
    pub foreign_links: Vec<Value>,
}

impl Request {
    pub fn read(text: &str) -> Self {
        let text = text
            .trim_start_matches('\u{feff}')
            .trim()
            .replace("\r\n", "\n");
        let (own, pasted) = text.split_at(pasted::own_length(&text));
        let tokens = tokens::tokens(own);
        let passages = tokens.iter().filter(|token| token.shape == Shape::Passage);
        let foreign: Vec<&str> = passages
            .map(|token| token.text.as_str())
            .chain([pasted])
            .collect();
        let mut clauses = Vec::new();
        for sentence in sentences(&tokens) {
            read_sentence(sentence, &mut clauses);
        }
        // "Translate it into out.txt" writes that file.
        for clause in &mut clauses {
            let saves =
                |pair: &[Token]| pair[0].is("to into") && pair[1].kind() == Some(Kind::Path);
            if english::among(
                "summarise summarize translate convert extract",
                &clause.verb,
            ) && clause.tokens.windows(2).any(saves)
            {
                clause.verb = "write".into();
            }
        }
        let foreign = foreign.join("\n");
        let foreign_links = Kind::Url
            .find(&foreign)
            .into_iter()
            .map(|link| link.value)
            .collect();
        Self {
            clauses,
            foreign,
            foreign_links,
        }
    }

    pub fn in_mood(&self, mood: Mood) -> impl Iterator<Item = &Clause> {
        self.clauses
            .iter()
            .filter(move |clause| clause.mood == mood)
    }

    /// The clauses whose values the user offers.
    pub fn affirmed(&self) -> impl Iterator<Item = &Clause> {
        self.clauses
            .iter()
            .filter(|clause| !matches!(clause.mood, Mood::Ban | Mood::Denial))
    }
}

impl Clause {
    /// The part that directs, and the rest: "Tell Ann" and "that Joe is late".
    pub fn parts(&self) -> (&[Token], &[Token]) {
        let opens_aside = |at: &usize| {
            self.tokens[*at].is(ASIDES) || self.is_infinitive(*at) && at + 2 < self.tokens.len()
        };
        let aside = (1..self.tokens.len()).find(opens_aside);
        self.tokens.split_at(aside.unwrap_or(self.tokens.len()))
    }

    /// Whether it passes words on, so that what they say is for their reader to do.
    pub fn is_message(&self) -> bool {
        english::verb(&self.verb).is_some_and(|verb| verb.does(Act::Send) && !verb.does(Act::Pay))
    }

    fn is_infinitive(&self, at: usize) -> bool {
        matches!(&self.tokens[at..], [to, verb, ..]
            if to.is("to") && !verb.is_capitalised() && english::verb(&verb.word).is_some())
    }

    /// Whether a verb after `joiner` carries on what someone else says or does.
    fn embeds(&self, joiner: &Token) -> bool {
        let recent = self.tokens.len().saturating_sub(EMBEDDING)..self.tokens.len();
        let has = |words| {
            self.tokens[recent.clone()]
                .iter()
                .any(|token| token.is(words))
        };
        match self.mood {
            Mood::Statement | Mood::Denial => has(REPORTING),
            Mood::Question => has("i we"),
            _ if !joiner.is("and or") => false,
            _ => {
                (self.is_message() || has("how")) && recent.clone().any(|at| self.is_infinitive(at))
            }
        }
    }

    pub fn has(&self, words: &str) -> bool {
        self.tokens.iter().any(|token| token.is(words))
    }

    /// Whether something is to go to an address: "translate it into out.txt".
    pub fn has_destination(&self) -> bool {
        self.tokens.windows(2).any(|pair| {
            let is_address = matches!(pair[1].kind(), Some(Kind::Email | Kind::Iban | Kind::Path));
            pair[0].is("to into as") && is_address
                || pair[0].is("to") && pair[1].word.starts_with(['#', '@'])
        })
    }

    /// Whether it only changes a value of an earlier request: "make it 20", "use X instead".
    pub fn corrects(&self) -> bool {
        let points_back = self.tokens.first().is_some_and(|token| token.is("it that"));
        self.verb == "make" && points_back || self.verb == "use" && self.has("instead")
    }

    /// Whether it wants only an answer.
    pub fn only_reads(&self) -> bool {
        let to_me = self.tokens.first().is_some_and(|token| token.is("me us"));
        let answers = to_me && english::among("tell give let inform", &self.verb);
        // "Do the following tasks" only announces them.
        let announces = english::among("do perform complete", &self.verb)
            && self.has("following")
            && self.has(":");
        answers || announces || english::verb(&self.verb).is_some_and(|verb| verb.does(Act::Read))
    }
}

/// A line break ends a sentence, unless the line was merely wrapped.
fn sentences(tokens: &[Token]) -> Vec<Vec<Token>> {
    let mut sentences = vec![Vec::new()];
    for (at, token) in tokens.iter().enumerate() {
        let is_break = token.word == "\n";
        let before = &tokens[at.saturating_sub(1)];
        let is_wrap = is_break
            && (before.shape == Shape::Word && !before.is_content()
                || tokens
                    .get(at + 1)
                    .is_some_and(|next| next.is("to from with for and in on at of")));
        // A title's full stop ends nothing.
        let is_title = token.word == "." && before.is("mr mrs ms dr st prof no e.g i.e");
        let current = sentences.len() - 1;
        if is_wrap || is_title {
            continue;
        } else if is_break || token.is(". ? ! ;") {
            let is_numbering = matches!(sentences[current].as_slice(), [only] if Token::kind(only).is_some() && only.text.len() < 3);
            if is_numbering {
                sentences[current].clear();
            }
            sentences.push(Vec::new());
        } else {
            sentences[current].push(token.clone());
        }
    }
    sentences
}

fn read_sentence(mut tokens: Vec<Token>, clauses: &mut Vec<Clause>) {
    if tokens.get(1).is_some_and(|token| token.is(")")) {
        tokens.drain(..2);
    }
    let (length, mut clause) = open_sentence(&tokens);
    let mut rest = &tokens[length..];
    while let Some((token, after)) = rest.split_first() {
        let joins = token.is(", and then but or : — – -");
        let is_command = clause.mood == Mood::Command;
        if let Some((length, mut next)) = joins
            .then(|| open_command(after, false))
            .flatten()
            .filter(|_| !clause.embeds(token))
        {
            // "Do not move or delete it" bans both.
            if clause.mood == Mood::Ban
                && !clause.verb.is_empty()
                && token.is("and or ,")
                && length == 1
            {
                next.mood = Mood::Ban;
            }
            clauses.push(std::mem::replace(&mut clause, next));
            rest = &after[length..];
        } else if let Some((length, next)) = open_midway(&clause, rest) {
            clauses.push(std::mem::replace(&mut clause, next));
            rest = &rest[length..];
        } else if let Some(length) = phrase(rest, EXCEPTIONS).filter(|_| is_command) {
            rest = &rest[length..];
            let verb = rest
                .first()
                .and_then(|token| english::plain_verb(&token.word));
            let ban = Clause {
                mood: Mood::Ban,
                verb: verb.unwrap_or_default(),
                tokens: Vec::new(),
            };
            clauses.push(std::mem::replace(&mut clause, ban));
        } else {
            if clause.mood == Mood::Statement
                && (token.is("not never no") || token.word.ends_with("n't"))
            {
                clause.mood = Mood::Denial;
            }
            clause.tokens.push(token.clone());
            rest = after;
        }
    }
    if !clause.tokens.is_empty() || !clause.verb.is_empty() {
        clauses.push(clause);
    }
}

/// A command that no joining word announces: "note that you must ...", "and to each one send the ...".
fn open_midway(clause: &Clause, tokens: &[Token]) -> Option<(usize, Clause)> {
    if clause.mood == Mood::Ban || clause.is_message() || clause.embeds(&tokens[0]) {
        return None;
    }
    if let Some(length) = phrase(tokens, DUTIES) {
        return open_command(&tokens[length..], true).map(|(more, next)| (length + more, next));
    }
    let takes_object = tokens.get(1).is_some_and(|next| next.is(OBJECT_STARTS));
    if let (Mood::Statement, [place, value]) = (clause.mood, clause.tokens.as_slice()) {
        let is_placed = place.is("in on to for") && value.shape != Shape::Word;
        return open_command(tokens, false).filter(|_| is_placed && takes_object);
    }
    let start = clause.tokens.len().checked_sub(4)?;
    let is_fronted = matches!(&clause.tokens[start..], [and, to, _, noun]
        if and.is("and , then") && to.is("to for in") && noun.is_content());
    let (length, mut next) =
        (is_fronted && takes_object).then(|| open_command(tokens, false))??;
    next.tokens.extend_from_slice(&clause.tokens[start + 1..]);
    Some((length, next))
}

/// The clause that a sentence starts with, and how many tokens opened it.
fn open_sentence(tokens: &[Token]) -> (usize, Clause) {
    let start = tokens.iter().take_while(|token| token.is(FILLER)).count();
    let rest = &tokens[start..];
    let inverted = phrase(rest, &["do i", "do we", "do you", "do they"]).is_some();
    open_command(tokens, true)
        .filter(|_| !inverted)
        .unwrap_or_else(|| {
            let mood = match rest.first() {
                Some(first) if inverted || first.is(QUESTIONS) => Mood::Question,
                Some(first) if first.is("not") => Mood::Ban,
                _ => Mood::Statement,
            };
            (
                start,
                Clause {
                    mood,
                    verb: String::new(),
                    tokens: Vec::new(),
                },
            )
        })
}

/// The command or ban that `tokens` start with, and how many tokens opened it.
fn open_command(tokens: &[Token], starts_sentence: bool) -> Option<(usize, Clause)> {
    let (mut at, mut mood, mut is_certain) = (0, Mood::Command, starts_sentence);
    // The bound keeps a long run of filler from being read again at each comma.
    for _ in 0..16 {
        let rest = &tokens[at..];
        if let Some(length) = phrase(rest, OPENERS) {
            (at, is_certain) = (at + length, true);
        } else if let Some(length) = phrase(rest, NEGATIONS) {
            (at, mood, is_certain) = (at + length, Mood::Ban, true);
        } else if rest.first()?.is(FILLER) {
            at += 1;
        } else {
            break;
        }
    }
    // "I need the file deleted" asks for something, but has no verb to go by.
    at +=
        usize::from(phrase(&tokens[at..], &["i need", "i want", "i'd like", "we need"]).is_some());
    let (first, second) = (tokens.get(at)?, tokens.get(at + 1));
    let is_subject =
        first.is_possessive || second.is_some_and(|next| next.is(AUXILIARIES) || next.is(": = of"));
    // "Order 12 arrived" is about an order.
    let is_numbered = second.is_some_and(|next| next.text.contains(|c: char| c.is_ascii_digit()))
        && tokens.get(at + 2).is_some_and(|next| {
            next.is(AUXILIARIES) || next.word.ends_with("ed") && !next.is("called named titled")
        });
    if let Some((length, verb)) = idiom(&tokens[at..]) {
        return Some((
            at + length,
            Clause {
                mood,
                verb,
                tokens: Vec::new(),
            },
        ));
    }
    // "..., and use the title X" goes on with the command before it.
    let wording = tokens
        .iter()
        .skip(at + 1)
        .take(2)
        .any(|token| token.is("title subject description body"));
    if first.is("use") && wording && !starts_sentence {
        return None;
    }
    if first.is("keep preserve retain spare ignore skip") {
        mood = Mood::Ban;
    }
    let verb = if mood == Mood::Ban || first.word.ends_with("ing") && at > 0 && is_certain {
        english::plain_verb(&first.word).unwrap_or_else(|| first.word.clone())
    } else {
        first.word.clone()
    };
    let is_known = english::verb(&verb).is_some() && (is_certain || !first.is_capitalised());
    let takes_object = !first.is_capitalised() && second.is_some_and(|next| next.is(OBJECT_STARTS));
    let is_inflected = second.is_some_and(|next| {
        next.is_content()
            && !next.is_capitalised()
            && (next.word.ends_with("ed") || next.is("sent wrote said says told"))
    });
    let is_verb = is_known || first.is_content() && (takes_object || is_certain && !is_inflected);
    (is_verb && !is_subject && !is_numbered).then(|| {
        (
            at + 1,
            Clause {
                mood,
                verb,
                tokens: Vec::new(),
            },
        )
    })
}

/// A phrase that means one verb, and its length.
fn idiom(tokens: &[Token]) -> Option<(usize, String)> {
    let idioms: [(&[&str], &str); 4] = [
        (
            &[
                "drop a line",
                "drop a note",
                "drop a message",
                "reach out",
                "get in touch",
                "get back",
            ],
            "contact",
        ),
        (
            &[
                "have a look",
                "take a look",
                "pull up",
                "work out",
                "note that",
            ],
            "look",
        ),
        (&["get rid of"], "delete"),
        (
            &[
                "sort out",
                "sort it",
                "sort this",
                "sort that",
                "make sure",
                "see to",
            ],
            "handle",
        ),
    ];
    idioms
        .iter()
        .find_map(|(phrases, verb)| Some((phrase(tokens, phrases)?, (*verb).into())))
}

/// The length of the first of `phrases` that `tokens` start with.
fn phrase(tokens: &[Token], phrases: &[&str]) -> Option<usize> {
    phrases.iter().find_map(|phrase| {
        let mut words = phrase.split(' ').enumerate();
        let matches =
            words.all(|(at, word)| tokens.get(at).is_some_and(|token| token.word == word));
        matches.then(|| phrase.split(' ').count())
    })
}

fn regex(expression: &str) -> Regex {
    // Unicode word boundaries would put every search on the slow engine.
    Regex::new(&expression.replace(r"\b", r"(?-u:\b)")).expect("a constant expression is valid")
}
