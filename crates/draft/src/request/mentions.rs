//! The things that a clause names, each with the words around it.

use coda_policy::Kind;
use serde_json::Value;

use super::{Clause, Shape, Token};
use crate::english::{self, Act, among, concept};
use crate::tools::End;

/// These pick something out without naming it.
const DESCRIPTORS: &str = "most least last next first second third new old right correct relevant \
    necessary appropriate corresponding respective current recent previous whole entire top \
    short brief quick starting starts beginning begins";
const CALENDAR: &str = "monday tuesday wednesday thursday friday saturday sunday january february \
    march april may june july august september october november december today tomorrow tonight";
/// These may stand inside a name: "Bank of Ireland".
const PARTICLES: &str = "of de du des la le van von der da di &";
/// These may stand between a noun and its value: "order number 12".
const LINKS: &str = "named called titled entitled : = # is be should as number no id name the";
const NAMING: &str = "named called titled entitled title subject name headline";
/// How far back a preposition reaches.
const REACH: usize = 5;

/// How a mention is written.
#[derive(Debug, Clone, PartialEq)]
pub enum Form {
    /// One token that is a value or a quotation.
    Single(Shape),
    /// Capitalised words, a handle or a code.
    Proper,
    /// Ordinary words.
    Plain,
}

#[derive(Debug, Clone)]
pub struct Mention {
    pub text: String,
    /// Other ways to write it: without its noun or its `#`, or with its house number.
    pub variants: Vec<String>,
    pub form: Form,
    pub is_quoted: bool,
    pub is_money: bool,
    /// The concepts of the words on either side: "channel" for "the news channel".
    pub cues: Vec<String>,
    /// It follows "called", "titled" or the like.
    pub is_title: bool,
    /// The preposition that governs it.
    pub lead: String,
    /// It follows "up to" or the like.
    pub is_ceiling: bool,
    /// It follows "starting with".
    pub is_prefix: bool,
    /// Another value of its kind precedes it in the clause, and not in one list with it.
    pub is_extra: bool,
    /// The clause says something of it: "X is a fraud".
    pub is_subject: bool,
    /// It stands in the directing part of its clause.
    pub is_direct: bool,
}

impl Mention {
    pub fn typed(&self, kind: Kind) -> Option<&Value> {
        match &self.form {
            Form::Single(Shape::Typed(own, value)) if *own == kind => Some(value),
            _ => None,
        }
    }

    pub fn is_address(&self) -> bool {
        matches!(
            self.form,
            Form::Single(Shape::Phone | Shape::Typed(Kind::Email | Kind::Iban, _))
        )
    }

    pub fn is_cued(&self, nouns: &[String]) -> bool {
        self.cues.iter().any(|cue| nouns.contains(cue))
    }

    pub fn end(&self) -> Option<End> {
        let is_material = self.typed(Kind::Path).or(self.typed(Kind::Url)).is_some()
            && among("of for using like", &self.lead);
        if among("from by", &self.lead) || is_material {
            Some(End::Origin)
        } else {
            among("to into onto as", &self.lead).then_some(End::Target)
        }
    }

    pub fn spellings(&self) -> impl Iterator<Item = &String> {
        [&self.text].into_iter().chain(&self.variants)
    }
}

/// What `clause` names. `nouns` are the concepts that label a name and are no part of it.
pub fn mentions(clause: &Clause, nouns: &[String]) -> Vec<Mention> {
    let tokens = &clause.tokens;
    let direct = clause.parts().0.len();
    let changes = english::verb(&clause.verb).is_some_and(|verb| verb.acts == [Act::Change])
        || clause.verb == "set";
    let mut found: Vec<Mention> = Vec::new();
    // Where the current list of mentions starts, and where its last one ends.
    let (mut list, mut done) = (0, 0);
    let mut at = 0;
    while at < tokens.len() {
        let Some((form, length)) = run(&tokens[at..], nouns) else {
            at += 1;
            continue;
        };
        let (before, own, after) = (
            &tokens[..at],
            &tokens[at..at + length],
            &tokens[at + length..],
        );
        let mut mention = describe(form, before, own, after, nouns, changes);
        mention.is_direct = at < direct;
        let between = &tokens[done..at];
        let is_listed = !between.is_empty() && between.iter().all(|token| token.is(", and or &"));
        match found
            .last()
            .filter(|last| is_listed && last.is_like(&mention))
        {
            Some(last) => {
                mention.lead.clone_from(&last.lead);
                mention.is_title |= last.is_title;
                let trailing = mention.cues.clone();
                mention
                    .cues
                    .extend(found[list].cues.iter().take(2).cloned());
                found[list..]
                    .iter_mut()
                    .rev()
                    .take(REACH)
                    .for_each(|earlier| earlier.cues.extend(trailing.clone()));
            }
            None => list = found.len(),
        }
        let owns = matches!(after, [mark, s, ..] if mark.is("' ’") && s.is("s"));
        if !own[length - 1].is_possessive && !owns {
            found.push(mention);
        }
        list = list.min(found.len().saturating_sub(1));
        at += length;
        done = at;
    }
    found
}

impl Mention {
    fn is_like(&self, other: &Self) -> bool {
        match (&self.form, &other.form) {
            (Form::Single(Shape::Typed(one, _)), Form::Single(Shape::Typed(other, _))) => {
                one == other
            }
            (one, other) => one == other,
        }
    }
}

/// The mention that `tokens` start with, and its length.
fn run(tokens: &[Token], nouns: &[String]) -> Option<(Form, usize)> {
    let first = &tokens[0];
    let is_label = |token: &Token| {
        nouns.contains(&concept(&token.word)) || token.is(NAMING) || token.is(LINKS)
    };
    let is_proper =
        |token: &Token| token.is_capitalised() && !token.is(CALENDAR) && !token.is("id");
    let is_plain = |token: &Token| {
        let is_superlative =
            token.word.len() > 5 && token.word.ends_with("est") && !token.is("request");
        token.is_content()
            && !token.is_capitalised()
            && !is_code(token)
            && !is_label(token)
            && !token.is(DESCRIPTORS)
            && !token.is(CALENDAR)
            && !token.is("best")
            && !is_superlative
    };
    if !matches!(first.shape, Shape::Word | Shape::Mark) {
        Some((Form::Single(first.shape.clone()), 1))
    } else if is_code(first) {
        Some((Form::Proper, 1))
    } else if is_proper(first) {
        let mut length = 1;
        while !tokens[length - 1].is_possessive {
            let particles = tokens[length..]
                .iter()
                .take(2)
                .take_while(|token| token.is(PARTICLES))
                .count();
            match tokens
                .get(length + particles)
                .filter(|next| is_proper(next))
            {
                Some(_) => length += particles + 1,
                None => break,
            }
        }
        (length > 1 || !is_label(first)).then_some((Form::Proper, length))
    } else {
        let length = tokens.iter().take_while(|token| is_plain(token)).count();
        (length > 0).then_some((Form::Plain, length))
    }
}

/// `#news`, `@ann`, `INV-204`, `user_name`.
fn is_code(token: &Token) -> bool {
    let is_ordinal = token.word.trim_start_matches(|c: char| c.is_ascii_digit());
    token.shape == Shape::Word
        && !among("st nd rd th", is_ordinal)
        && token
            .text
            .contains(|c: char| c.is_ascii_digit() || "#@_".contains(c))
}

fn describe(
    form: Form,
    before: &[Token],
    own: &[Token],
    after: &[Token],
    nouns: &[String],
    changes: bool,
) -> Mention {
    let join = |tokens: &[Token]| {
        tokens
            .iter()
            .map(|token| token.text.as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let text = join(own);
    let near = || before.iter().rev().take(REACH);
    let links = near()
        .take_while(|token| token.is(LINKS) || changes && token.is("to"))
        .count();
    let label = near().nth(links);
    let neighbours = label
        .into_iter()
        .chain(after.first())
        .filter(|token| token.is_content());
    let mut cues: Vec<String> = neighbours.map(|token| concept(&token.word)).collect();
    cues.extend(
        near()
            .take(links)
            .filter(|token| token.is("id number #"))
            .map(|_| "id".to_owned()),
    );

    let mut variants = Vec::new();
    if let Some(bare) = text.strip_prefix(['#', '@']) {
        variants.push(bare.to_owned());
        let is_number = bare.starts_with(|c: char| c.is_ascii_digit());
        cues.push(
            if is_number {
                "id"
            } else if text.starts_with('#') {
                "channel"
            } else {
                "user"
            }
            .into(),
        );
    }
    if form == Form::Single(Shape::Phone) {
        variants.push(text.replace([' ', '-', '(', ')'], ""));
    }
    if form == Form::Proper {
        let is_noun = |token: &Token| nouns.contains(&concept(&token.word));
        for (noun, rest) in [own.split_first(), own.split_last()].into_iter().flatten() {
            if is_noun(noun) && !rest.is_empty() {
                variants.push(join(rest));
                cues.push(concept(&noun.word));
            }
        }
        let is_number = |token: &&Token| token.kind() == Some(Kind::Number) && !token.is_money;
        variants.extend(
            before
                .last()
                .filter(is_number)
                .map(|number| format!("{} {text}", number.text)),
        );
        variants.extend(
            after
                .first()
                .filter(is_number)
                .map(|number| format!("{text} {}", number.text)),
        );
    }
    if let Some(noun) = after
        .first()
        .filter(|next| form == Form::Plain && nouns.contains(&concept(&next.word)))
    {
        variants.push(format!("{text} {}", noun.text));
    }
    let governs = near().take_while(|token| token.kind().is_none() && !token.is(", and"));
    let lead = governs.into_iter().find(|token| {
        token.is("from by of to into onto as in at on for with near using like cc bcc")
    });
    let recent: Vec<&str> = near()
        .filter(|token| token.shape == Shape::Word)
        .take(2)
        .map(|token| token.word.as_str())
        .collect();
    Mention {
        variants,
        is_quoted: own[0].is_quoted,
        is_money: own[0].is_money,
        cues,
        is_title: near().take(links + 1).any(|token| token.is(NAMING)),
        lead: match lead {
            Some(lead) if lead.is("as") && near().any(|token| token.is("same such")) => {
                "like".into()
            }
            // In "a list of the dates in X", X is where they come from.
            Some(lead)
                if lead.is("in") && own[0].kind() == Some(Kind::Path) && is_sourced(before) =>
            {
                "of".into()
            }
            lead => lead.map(|token| token.word.clone()).unwrap_or_default(),
        },
        is_ceiling: matches!(
            recent.as_slice(),
            ["to", "up"] | ["most", "at"] | ["max" | "maximum", ..]
        ),
        is_prefix: matches!(
            recent.as_slice(),
            ["with", "starting" | "starts" | "beginning" | "begins"]
        ),
        is_extra: is_extra(before, &own[0]),
        is_subject: after
            .first()
            .is_some_and(|next| next.is("is was looks seems isn't")),
        is_direct: false,
        text,
        form,
    }
}

fn is_extra(before: &[Token], value: &Token) -> bool {
    let is_alike = |token: &Token| token.kind() == value.kind() && token.is_money == value.is_money;
    let Some(last) = value.kind().and_then(|_| before.iter().rposition(is_alike)) else {
        return false;
    };
    let is_listed = |token: &Token| token.is(", and or & < > ( )") || token.is_capitalised();
    !before[last + 1..].iter().all(is_listed)
}

fn is_sourced(before: &[Token]) -> bool {
    let last = before
        .iter()
        .rfind(|token| token.is("of from about to into"));
    last.is_some_and(|word| !word.is("to into"))
}
