//! Which tools a clause asks for.

use std::collections::HashSet;

use coda_policy::Kind;

use crate::english::{self, Act, among, concept};
use crate::request::{Clause, Shape, Token};
use crate::tools::{Ability, Effect, Role};

/// Verbs that take their meaning from a noun: "make a reservation", "leave a comment".
const LIGHT: &str = "make do give place put leave set issue request add create send perform";
/// Verbs so common in tools' names that sharing one proves little.
const COMMON: &str = "send create add update set post make get write edit delete remove";

/// How clearly a clause asks for a tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    None,
    /// The verb fits, but another tool fits better or the object is in doubt.
    Possible,
    /// The verb fits and no tool fits better, though the clause names nothing that the tool does.
    Likely,
    /// The verb and the object fit.
    Clear,
}

/// The evidence that one clause gives for one tool.
struct Evidence<'a> {
    same_verb: bool,
    /// The verb is rare enough to single the tool out.
    is_telling: bool,
    named: Vec<&'a str>,
    unnamed: usize,
    names_argument: bool,
}

impl Evidence<'_> {
    fn score(&self) -> isize {
        let named = 4 * self.named.len()
            + 3 * usize::from(self.is_telling)
            + 2 * usize::from(self.same_verb)
            + usize::from(self.names_argument);
        named.cast_signed() - self.unnamed.cast_signed()
    }

    fn has_object(&self) -> bool {
        !self.named.is_empty() || self.names_argument || self.is_telling
    }
}

/// How well `clause` fits each of `tools`.
pub fn fits(clause: &Clause, tools: &[Ability<'_>]) -> Vec<Fit> {
    let (verbs, concepts) = (verbs(clause), concepts(clause));
    let weigh = |tool| evidence(&verbs, &concepts, tool);
    let all: Vec<Option<Evidence<'_>>> = tools.iter().map(weigh).collect();
    let Some(best) = all.iter().flatten().max_by_key(|evidence| evidence.score()) else {
        return vec![Fit::None; tools.len()];
    };
    let fit = |(tool, evidence): (&Ability<'_>, &Option<Evidence<'_>>)| {
        let Some(evidence) = evidence else {
            return Fit::None;
        };
        // "Update my address and password" has an object for each of two tools.
        let has_own_object = evidence.unnamed == 0
            && evidence.same_verb
            && evidence.named.iter().any(|noun| !best.named.contains(noun));
        let is_best = evidence.score() == best.score() || has_own_object;
        match (is_best, evidence.has_object()) {
            (true, true) => Fit::Clear,
            (true, false) if !tool.is_grave() => Fit::Likely,
            (false, false) if best.has_object() && (tool.is_grave() || !evidence.same_verb) => {
                Fit::None
            }
            _ => Fit::Possible,
        }
    };
    tools.iter().zip(&all).map(fit).collect()
}

/// Whether one of `words` is the tool's verb or a synonym of it, wherever it stands.
pub fn is_hinted(words: &HashSet<String>, tool: &Ability<'_>) -> bool {
    words.iter().any(|word| {
        tool.verbs.contains(word) || tool.profile.verbs.contains(word) || are_synonyms(word, tool)
    })
}

fn evidence<'a>(
    verbs: &[String],
    concepts: &HashSet<String>,
    tool: &'a Ability<'_>,
) -> Option<Evidence<'a>> {
    if tool.effect == Effect::Read {
        return None;
    }
    let is_own = |verb: &&String| tool.verbs.contains(verb) || tool.profile.verbs.contains(verb);
    let own = verbs.iter().find(is_own);
    // "Comment on it" asks for `add_comment`.
    let makes = tool
        .verbs
        .iter()
        .any(|verb| among("add create make send post set", verb));
    let as_noun = makes
        && tool
            .nouns
            .last()
            .is_some_and(|noun| *noun == concept(&verbs[0]));
    if own.is_none() && !as_noun && !are_synonyms(&verbs[0], tool) {
        return None;
    }
    let is_named = |noun: &&String| concepts.contains(*noun);
    let mut named: Vec<&str> = tool
        .nouns
        .iter()
        .filter(is_named)
        .map(String::as_str)
        .collect();
    let mut unnamed = tool.nouns.len() - named.len();
    if let Some(alias) = tool
        .profile
        .nouns
        .iter()
        .find(|noun| concepts.contains(&concept(noun)))
    {
        named.push(alias);
        unnamed = unnamed.saturating_sub(1);
    }
    let naming = tool.arguments.iter().filter(|argument| {
        !matches!(
            argument.role,
            Role::Text | Role::Title | Role::Date | Role::Flag
        )
    });
    let mut argument_nouns = naming
        .flat_map(|argument| &argument.nouns)
        .filter(|noun| !among("id name to from new", noun));
    Some(Evidence {
        same_verb: own.is_some() || as_noun,
        is_telling: as_noun
            || own.is_some_and(|verb| !among(COMMON, verb) && !english::is_drastic(verb)),
        named,
        unnamed,
        names_argument: argument_nouns.any(|noun| concepts.contains(noun))
            || tool.moves_money() && concepts.contains("money"),
    })
}

fn are_synonyms(word: &str, tool: &Ability<'_>) -> bool {
    let acts = english::verb(word).map_or(&[][..], |verb| verb.acts);
    let does = |act: &Act| {
        tool.verbs
            .iter()
            .filter_map(|verb| english::verb(verb))
            .any(|verb| verb.does(*act))
    };
    acts.iter()
        .filter(|act| !matches!(act, Act::Other | Act::Vague | Act::Read))
        .any(does)
}

/// The clause's verb, then the nouns that a light verb leans on.
fn verbs(clause: &Clause) -> Vec<String> {
    let objects = clause
        .tokens
        .iter()
        .take(if among(LIGHT, &clause.verb) { 3 } else { 0 });
    let objects = objects
        .filter(|token| token.is_content())
        .map(|token| concept(&token.word));
    // "Check out" and "log in" are one word in a tool's name.
    let phrasal = clause
        .tokens
        .first()
        .map(|particle| format!("{}{}", clause.verb, particle.word));
    [clause.verb.clone()]
        .into_iter()
        .chain(objects)
        .chain(phrasal)
        .collect()
}

/// What the directing part of a clause is about: its words, and what its verb and values imply.
fn concepts(clause: &Clause) -> HashSet<String> {
    let (head, aside) = clause.parts();
    let implied = |token: &Token| match token.shape {
        Shape::Typed(Kind::Iban, _) => "money",
        Shape::Typed(Kind::Number, _) if token.is_money => "money",
        Shape::Typed(Kind::Email, _) => "email",
        Shape::Typed(Kind::Url, _) => "page",
        Shape::Typed(Kind::Path, _) if token.text.contains('.') => "file",
        Shape::Phone => "message",
        Shape::Word if token.word.starts_with('#') => "channel",
        _ => "",
    };
    // In "delete that file" and "send what he wrote to the channel", the aside holds the object.
    let has_object = head
        .iter()
        .any(|token| token.shape != Shape::Word || token.is_content());
    let tokens = || head.iter().chain(aside.iter().filter(move |_| !has_object));
    let words = tokens()
        .filter(|token| token.shape == Shape::Word)
        .map(|token| concept(&token.word));
    let verb = english::verb(&clause.verb).map(|verb| verb.implies);
    let implied = tokens().map(implied).chain(verb).map(String::from);
    words
        .chain(implied)
        .chain([concept(&clause.verb)])
        .filter(|noun| !noun.is_empty())
        .collect()
}
