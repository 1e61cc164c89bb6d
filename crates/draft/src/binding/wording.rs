//! Values that the task's wording settles: dictated text, choices and switches.

use serde_json::Value;

use super::values::{Found, Search, TIERS};
use crate::english::{among, concept, words_of};
use crate::request::{Form, Mention, Shape};
use crate::tools::{End, Role};

impl Search<'_> {
    /// A title that the task dictates.
    pub fn titles(&self) -> Found {
        let is_dictated = |one: &Mention| {
            one.is_quoted
                && (one.is_title
                    || one.is_cued(&self.tool.nouns) && one.form == Form::Single(Shape::Name))
        };
        let is_body = |one: &Mention| {
            one.cues
                .iter()
                .any(|cue| among("body content message text", cue))
                && !one.is_title
        };
        let mut found = self.nearest(&TIERS[..1], |one| is_dictated(one) && !is_body(one));
        if found.is_empty() {
            found = self
                .scope
                .everywhere()
                .filter(|one| one.is_quoted && one.is_cued(&self.argument.nouns))
                .collect();
        }
        Found::worded(found)
    }

    /// Prose that the task gives word for word: "with the description '...'".
    pub fn dictated(&self) -> Found {
        let is_alone = !self.siblings().any(|other| other.role == Role::Text);
        let labels = |cue: &String| {
            self.argument.nouns.contains(cue) || is_alone && among("body content description", cue)
        };
        let is_dictated = |one: &Mention| {
            one.is_quoted
                && !one.is_title
                && one.cues.first().is_some_and(labels)
                && one.end() != Some(End::Origin)
        };
        let is_prose =
            |one: &Mention| matches!(one.form, Form::Single(Shape::Passage | Shape::Name));
        Found::worded(self.nearest(&TIERS[..1], |one| is_dictated(one) && is_prose(one)))
    }

    pub fn choices(&self) -> Found {
        let words = self.scope.words();
        let said = |phrase: &str| {
            let parts = words_of(phrase);
            let is_said = |part: &String| {
                let plain = [
                    part.as_str(),
                    part.trim_end_matches('d'),
                    part.trim_end_matches("ed"),
                ];
                plain.iter().any(|form| words.contains(&concept(form)))
            };
            !parts.is_empty() && !among("a i", phrase) && parts.iter().all(is_said)
        };
        let told = self
            .tool
            .profile
            .args
            .get(&self.argument.path)
            .map(|told| &told.words);
        let is_chosen = |choice: &&Value| {
            let text = choice
                .as_str()
                .map_or_else(|| choice.to_string(), String::from);
            let aliases = told
                .and_then(|words| words.get(&text))
                .into_iter()
                .flatten();
            self.argument.choices.len() == 1
                || said(&text)
                || aliases.into_iter().any(|alias| said(alias))
        };
        Found {
            count: 1,
            ..Found::of(
                self.argument.choices.iter().filter(is_chosen).cloned(),
                None,
            )
        }
    }

    /// A switch may be on if the task names it, and is otherwise as the tool has it.
    pub fn flags(&self) -> Found {
        let words = self.scope.words();
        let mut own = self
            .argument
            .nouns
            .iter()
            .filter(|noun| !among("is has should", noun));
        let is_named = own.all(|noun| words.contains(noun) || words.contains(&format!("{noun}ly")));
        let value = is_named || self.argument.default == true;
        Found {
            count: 1,
            ..Found::of([value.into()], None)
        }
    }
}
