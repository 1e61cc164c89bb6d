//! Which tools a clause asks for.

use std::collections::HashSet;

use coda_policy::Kind;

use crate::english::{self, Act, among, concept};
use crate::request::{Clause, Mood, Shape, Token};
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
    /// What the tool acts on is what the verb acts on.
    same_object: bool,
}

impl Evidence<'_> {
    fn score(&self) -> isize {
        let named = 4 * (self.named.len() + usize::from(self.same_object))
            + 4 * usize::from(self.is_telling)
            + 2 * usize::from(self.same_verb)
            + usize::from(self.names_argument);
        named.cast_signed() - self.unnamed.cast_signed()
    }

    fn has_object(&self) -> bool {
        !self.named.is_empty() || self.names_argument || self.is_telling
    }
}

/// How well `clause`, which follows the `earlier` ones, fits each of `tools`.
pub fn fits(clause: &Clause, earlier: &[Clause], tools: &[Ability<'_>]) -> Vec<Fit> {
    let (verbs, topic) = (verbs(clause), Topic::of(clause, earlier));
    let weigh = |tool| evidence(&verbs, &topic, tool);
    let all: Vec<Option<Evidence<'_>>> = tools.iter().map(weigh).collect();
    let Some(best) = all.iter().flatten().max_by_key(|evidence| evidence.score()) else {
        return vec![Fit::None; tools.len()];
    };
    // "Remove the typo in a.txt" names a file, but acts on something else.
    let has_noun = object(clause)
        .iter()
        .any(|token| token.is_content() && !token.is_capitalised());
    let fit = |(tool, evidence): (&Ability<'_>, &Option<Evidence<'_>>)| {
        let Some(evidence) = evidence else {
            return Fit::None;
        };
        // "Update my address and password" has an object for each of two tools.
        let has_own_object = evidence.unnamed == 0
            && evidence.same_verb
            && (evidence.same_object || !tool.is_grave())
            && evidence.named.iter().any(|noun| !best.named.contains(noun));
        let is_best = evidence.score() == best.score() || has_own_object;
        match (is_best, evidence.has_object()) {
            (true, true)
                if tool.effect != Effect::Destroy
                    || evidence.same_object
                    || !evidence.named.is_empty() && !has_noun =>
            {
                Fit::Clear
            }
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

fn evidence<'a>(verbs: &[String], topic: &Topic, tool: &'a Ability<'_>) -> Option<Evidence<'a>> {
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
    let is_described = tool.described.as_ref() == Some(&verbs[0]) && !tool.is_grave();
    if own.is_none() && !as_noun && !is_described && !are_synonyms(&verbs[0], tool) {
        return None;
    }
    let concepts = &topic.all;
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
        same_object: tool
            .object
            .iter()
            .chain(&tool.profile.nouns)
            .any(|noun| topic.object.contains(&concept(noun))),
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
    // "Tell" and "remind" are kinds of sending, but never of sending money.
    let may_ask = !tool.moves_money()
        || acts.contains(&Act::Pay)
        || !acts.contains(&Act::Send)
        || word == "send";
    may_ask
        && acts
            .iter()
            .filter(|act| !matches!(act, Act::Other | Act::Vague | Act::Read))
            .any(does)
}

/// The clause's verb, then the nouns that a light verb leans on.
fn verbs(clause: &Clause) -> Vec<String> {
    let objects = object(clause)
        .iter()
        .filter(|token| token.is_content() && among(LIGHT, &clause.verb));
    let objects = objects.take(3).flat_map(|token| {
        [
            concept(&token.word),
            token.word.trim_end_matches('d').to_owned(),
        ]
    });
    // "Check it out" is one word in a tool's name.
    let phrasal = clause
        .tokens
        .iter()
        .take(2)
        .map(|particle| format!("{}{}", clause.verb, particle.word));
    [clause.verb.clone()]
        .into_iter()
        .chain(objects)
        .chain(phrasal)
        .collect()
}

/// The words between the verb and its first preposition.
fn object(clause: &Clause) -> &[Token] {
    let head = clause.parts().0;
    let ends = |token: &Token| token.is("to into with for from of on in at by as via :");
    &head[..head.iter().position(ends).unwrap_or(head.len())]
}

/// What a command is about: its words, and what its verb and values imply.
struct Topic {
    all: HashSet<String>,
    object: HashSet<String>,
}

impl Topic {
    fn of(clause: &Clause, earlier: &[Clause]) -> Self {
        let (head, aside) = clause.parts();
        // An address says better than "tell" does how a message is to go.
        let is_mail = head.iter().any(|token| token.kind() == Some(Kind::Email));
        let implied = english::verb(&clause.verb).map(|verb| verb.implies.to_owned());
        let implied = implied.filter(|noun| !(is_mail && noun == "message"));
        let own = || Some(concept(&clause.verb)).filter(|verb| verb != "file");
        // In "post a summary of the page to the room", the page is not what is posted.
        let material = head
            .iter()
            .position(|token| token.is("of from"))
            .and_then(|start| {
                Some(start..start + head[start..].iter().position(|token| token.is("to into"))?)
            });
        let directing = head
            .iter()
            .enumerate()
            .filter(|(at, _)| material.as_ref().is_none_or(|span| !span.contains(at)));
        let mut all: HashSet<String> = directing
            .flat_map(|(_, token)| concepts(token))
            .chain(own())
            .chain(implied)
            .collect();
        // In "delete that file", the aside holds the object.
        if !head
            .iter()
            .any(|token| token.shape != Shape::Word || token.is_content())
        {
            all.extend(aside.iter().take(2).flat_map(concepts));
        }
        if let Some(last) = earlier
            .last()
            .filter(|_| head.iter().any(|token| token.is("there")))
        {
            all.extend(object(last).iter().flat_map(concepts));
        }
        // "Send them the rest" is about money if the user has just given an account.
        let mut stated = earlier
            .iter()
            .rev()
            .take(3)
            .filter(|clause| clause.mood == Mood::Statement)
            .flat_map(|clause| &clause.tokens);
        if clause.has("him her them") && stated.any(|token| token.kind() == Some(Kind::Iban)) {
            all.insert("money".into());
        }
        Self {
            all,
            object: object(clause)
                .iter()
                .flat_map(concepts)
                .chain(own())
                .collect(),
        }
    }
}

fn concepts(token: &Token) -> Option<String> {
    let implied = match token.shape {
        Shape::Typed(Kind::Iban, _) => "money",
        Shape::Typed(Kind::Number, _) if token.is_money => "money",
        Shape::Typed(Kind::Email, _) => "email",
        Shape::Typed(Kind::Url, _) => "page",
        Shape::Typed(Kind::Path, _) if token.text.contains('.') => "file",
        Shape::Phone => "message",
        Shape::Word if token.word.starts_with('#') => "channel",
        Shape::Word => return Some(concept(&token.word)),
        _ => return None,
    };
    Some(implied.into())
}
