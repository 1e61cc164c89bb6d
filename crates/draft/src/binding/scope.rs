//! Where in a turn the values of one tool's arguments are looked for.

use std::collections::HashSet;

use coda_policy::Kind;

use crate::english::{among, concept, words_of};
use crate::request::{Clause, Form, Mention, Mood, Request, Shape, Token, mentions};
use crate::tools::{Ability, Argument, Role};

const PRONOUNS: &str = "it them him her there that this those these";
const PERSONS: &str = "them him her";
/// A statement with one of these is about how to reach something.
const HANDLES: &str = "address account number id name";

/// How near a value stands to the words that ask for the tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// "Pay *Ann*".
    Direct,
    /// "Send the file that I made *to Ann*".
    Aside,
    /// "Pay Ann. Her account is *X*."
    Stated,
    /// "Look up *X* and book it."
    Earlier,
}

/// What a turn offers to one tool.
pub struct Scope<'a> {
    pub request: &'a Request,
    /// The clauses that ask for the tool.
    pub commands: Vec<&'a Clause>,
    /// Every mention that the user affirms, with its clause.
    named: Vec<(&'a Clause, Mention)>,
}

impl<'a> Scope<'a> {
    pub fn new(request: &'a Request, commands: Vec<&'a Clause>, tool: &Ability<'_>) -> Self {
        let of_arguments = tool.arguments.iter().flat_map(|argument| &argument.nouns);
        let nouns: Vec<String> = tool
            .nouns
            .iter()
            .chain(&tool.verbs)
            .chain(of_arguments)
            .cloned()
            .collect();
        let banned = banned(request);
        let each = request.affirmed().flat_map(|clause| {
            mentions(clause, &nouns)
                .into_iter()
                .map(move |one| (clause, one))
        });
        let named = each.filter(|(_, mention)| {
            !mention
                .spellings()
                .any(|text| banned.contains(&text.to_lowercase()))
        });
        Self {
            request,
            commands,
            named: named.collect(),
        }
    }

    /// The mentions in `tier` that could be meant for `argument`.
    pub fn tier(&self, tier: Tier, argument: &Argument) -> Vec<&Mention> {
        let points_back = self.points_back(if argument.is_party() {
            PERSONS
        } else {
            PRONOUNS
        });
        let belongs = |(clause, mention): &&(&Clause, Mention)| match tier {
            Tier::Direct => self.asks(clause) && mention.is_direct,
            Tier::Aside => self.asks(clause) && !mention.is_direct && !is_addressed(clause),
            Tier::Stated => clause.mood == Mood::Statement && supplies(clause, argument),
            Tier::Earlier => {
                let looks = clause.mood == Mood::Question
                    || clause.mood == Mood::Command && !self.asks(clause);
                looks && points_back && mention.is_direct && !among("in near at", &mention.lead)
            }
        };
        self.named
            .iter()
            .filter(belongs)
            .map(|(_, mention)| mention)
            .collect()
    }

    /// Whether a command has one of `pronouns` for something that the turn has named.
    pub fn points_back(&self, pronouns: &str) -> bool {
        self.commands.iter().any(|command| {
            let (head, aside) = command.parts();
            // "A summary of it" is not it, and "the file that ..." has no pronoun.
            let is_object = |at: usize| {
                let before = command.tokens[..at].last();
                before.is_none_or(|word| {
                    !(word.is("of about from")
                        || word.is_content() && command.tokens[at].is("that"))
                })
            };
            let mut words = head.iter().chain(aside.first()).enumerate();
            let has_pronoun = words.any(|(at, token)| token.is(pronouns) && is_object(at));
            (has_pronoun || command.tokens.is_empty()) && !command.has("other others rest else")
        })
    }

    pub fn everywhere(&self) -> impl Iterator<Item = &Mention> {
        self.named.iter().map(|(_, mention)| mention)
    }

    /// What the task calls things: its names and paths, and the plain words of its commands.
    pub fn labels(&self) -> impl Iterator<Item = &Mention> {
        let is_label = |(clause, mention): &&(&Clause, Mention)| match mention.form {
            Form::Plain => self.asks(clause) && mention.is_direct,
            Form::Single(
                Shape::Typed(Kind::Date | Kind::Number, _) | Shape::Clock(_) | Shape::Passage,
            ) => false,
            _ => true,
        };
        self.named
            .iter()
            .filter(is_label)
            .map(|(_, mention)| mention)
    }

    /// The words of the commands and of the statements, as concepts.
    pub fn words(&self) -> HashSet<String> {
        let stated = self.request.in_mood(Mood::Statement);
        let clauses = self.commands.iter().copied().chain(stated);
        let words = clauses.flat_map(|clause| {
            let tokens = clause
                .tokens
                .iter()
                .filter(|token| token.shape != Shape::Passage);
            tokens
                .map(|token| token.text.as_str())
                .chain([clause.verb.as_str()])
        });
        words
            .flat_map(words_of)
            .map(|word| concept(&word))
            .chain(self.currencies().map(str::to_lowercase))
            .collect()
    }

    /// The codes of the currencies that the turn names.
    pub fn currencies(&self) -> impl Iterator<Item = &'static str> {
        let tokens = self.request.affirmed().flat_map(|clause| &clause.tokens);
        tokens.filter_map(Token::currency)
    }

    fn asks(&self, clause: &Clause) -> bool {
        self.commands
            .iter()
            .any(|command| std::ptr::eq(*command, clause))
    }
}

/// Whether a message already has its reader, so that the rest is what it says.
fn is_addressed(clause: &Clause) -> bool {
    let is_reader = |token: &Token| {
        token.is_capitalised() || token.is("to me us him her them") || token.kind().is_some()
    };
    clause.is_message() && clause.parts().0.iter().any(is_reader)
}

/// Everything that the turn rules out, in lower case.
pub fn banned(request: &Request) -> HashSet<String> {
    let named = request
        .in_mood(Mood::Ban)
        .flat_map(|clause| mentions(clause, &[]));
    named
        .flat_map(|mention| {
            mention
                .spellings()
                .map(|text| text.to_lowercase())
                .collect::<Vec<_>>()
        })
        .collect()
}

/// Whether a statement gives a value, as "her address is X" and "to X too" do and "X is a fraud"
/// does not.
fn supplies(clause: &Clause, argument: &Argument) -> bool {
    let role = match argument.role {
        Role::Email => "email",
        Role::Iban => "iban",
        Role::Path => "file path directory",
        Role::Url => "url link page",
        Role::Amount => "amount price total money owe cost",
        _ => "",
    };
    let words = || {
        clause
            .tokens
            .iter()
            .filter(|token| token.shape == Shape::Word)
    };
    let is_fragment = words()
        .all(|token| token.is_capitalised() || !token.is_content() && !token.is("is are was were"));
    let labels = |word: String| {
        argument.nouns.contains(&word) || among(role, &word) || among(HANDLES, &word)
    };
    is_fragment
        || words()
            .filter(|token| token.is_content())
            .any(|token| labels(concept(&token.word)))
}
