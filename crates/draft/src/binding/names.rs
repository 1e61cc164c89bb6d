//! Values that have no form of their own: names and ids.

use coda_policy::Kind;
use serde_json::Value;

use super::values::{Found, Search, TIERS};
use crate::english::{among, concept};
use crate::request::{Form, Mention, Shape};
use crate::tools::{End, Role};

impl Search<'_> {
    pub fn ids(&self) -> Found {
        let has_digit = |one: &Mention| one.text.contains(|c: char| c.is_ascii_digit());
        let is_code = |one: &Mention| {
            has_digit(one) && matches!(one.form, Form::Proper | Form::Single(Shape::Name))
        };
        let is_labelled =
            |one: &Mention| self.is_own(one) || one.cues.iter().any(|cue| cue == "id");
        let is_number = |one: &Mention| one.typed(Kind::Number).is_some() && !one.is_money;
        let is_named_id = |one: &Mention| {
            one.is_quoted
                && one.form == Form::Single(Shape::Name)
                && one.cues.iter().any(|cue| cue == "id")
        };
        let is_id = |one: &Mention| {
            !self.is_taken(one)
                && (self.argument.end().is_none() || self.is_at_end(one))
                && (is_code(one) || is_named_id(one) || is_number(one) && is_labelled(one))
        };
        let mut found = self.nearest(&TIERS, is_id);
        if found.is_empty() && self.scope.points_back("it that this") {
            found = self
                .scope
                .everywhere()
                .filter(|one| is_id(one) && self.is_own(one))
                .collect();
            found.truncate(usize::from(found.len() == 1));
        }
        if found.iter().any(|one| self.is_own(one)) {
            found.retain(|one| self.is_own(one));
        }
        let mut spelt = Found::spelt(&found);
        if self.argument.is_numeric {
            let numbers = spelt
                .values
                .iter()
                .filter_map(|text| text.as_str()?.parse::<i64>().ok());
            spelt.values = numbers.map(Value::from).collect();
        }
        spelt
    }

    pub fn names(&self) -> Found {
        if let Some(found) = self.repository() {
            return found;
        }
        if self.argument.is_named("currency") {
            let codes = self.scope.currencies().map(Value::from);
            return Found {
                count: 1,
                ..Found::of(codes, None)
            };
        }
        let has_own_place = |role| self.siblings().any(|other| other.role == role);
        let is_name = |one: &Mention| match &one.form {
            Form::Proper | Form::Plain | Form::Single(Shape::Name | Shape::Phone) => true,
            Form::Single(Shape::Typed(Kind::Number, _)) => self.is_own(one) && !one.is_money,
            Form::Single(Shape::Typed(Kind::Email, _)) => !has_own_place(Role::Email),
            Form::Single(Shape::Typed(Kind::Iban, _)) => !has_own_place(Role::Iban),
            Form::Single(Shape::Typed(Kind::Path | Kind::Url, _)) => {
                self.is_own(one)
                    || !self.argument.is_party()
                        && !has_own_place(Role::Path)
                        && !has_own_place(Role::Url)
                        && !among("in on of at", &one.lead)
            }
            _ => false,
        };
        // "The busiest room" describes one, and the other names around it are not its name.
        let is_described = self.is_described();
        let is_directed = self.argument.is_party() || self.argument.end().is_some();
        let has_origin = self
            .siblings()
            .any(|other| other.role == Role::Name && other.end() == Some(End::Origin));
        let fits = |one: &Mention| {
            is_name(one)
                && !self.is_taken(one)
                && (is_described || !one.is_prefix)
                && (!(is_directed || has_origin) || self.is_at_end(one))
        };
        let is_labelled = |one: &Mention| fits(one) && self.is_own(one);
        let is_proper = |one: &Mention| fits(one) && one.form != Form::Plain;
        let is_address = |one: &Mention| fits(one) && one.is_address() && self.argument.is_party();
        let is_directed_word = |one: &Mention| {
            fits(one) && self.argument.end().is_some() && one.end() == self.argument.end()
        };

        let mut tries = vec![
            self.nearest(&TIERS[..1], is_address),
            self.nearest(&TIERS[..1], |one| is_labelled(one) && is_proper(one)),
            self.nearest(&TIERS[..1], is_labelled),
            self.nearest(&TIERS[..2], |one| is_proper(one) && one.is_prefix),
        ];
        if self.argument.is_container() {
            tries.insert(
                0,
                self.scope
                    .everywhere()
                    .filter(|one| is_labelled(one))
                    .collect(),
            );
        }
        if !is_described {
            tries.push(self.nearest(&TIERS[..1], is_proper));
        }
        tries.push(self.nearest(&TIERS[..3], |one| {
            is_labelled(one) && (is_proper(one) || one.end() == Some(End::Target))
        }));
        if !is_described {
            tries.push(self.nearest(&TIERS[3..], |one| {
                is_labelled(one) && (one.is_title || is_proper(one))
            }));
            tries.push(self.nearest(&TIERS, is_proper));
        }
        if !is_described && !is_directed && !self.tool.is_grave() && self.argument.is_required {
            tries.push(
                self.scope
                    .everywhere()
                    .filter(|one| is_proper(one) && one.is_quoted && !one.is_title)
                    .collect(),
            );
        }
        if let Some(found) = tries.into_iter().find(|found| !found.is_empty()) {
            let found = if self.argument.end().is_some() {
                self.pointed(found)
            } else {
                found
            };
            let (prefixes, whole): (Vec<&Mention>, Vec<&Mention>) =
                found.into_iter().partition(|one| one.is_prefix);
            let globs = prefixes
                .iter()
                .map(|one| super::literal_glob(&one.text) + "*")
                .collect();
            return Found {
                globs,
                ..Found::spelt(&whole)
            };
        }
        let plain = self.nearest(&TIERS[..1], |one| {
            fits(one) && !is_described && (self.argument.is_required || is_directed_word(one))
        });
        let plain = if is_directed {
            self.pointed(plain)
        } else {
            plain
        };
        Found {
            is_guess: true,
            count: 1,
            ..Found::spelt(&plain)
        }
    }

    /// Whether a command has the argument's own noun, as "the room" has for `room_name`.
    fn is_described(&self) -> bool {
        let is_own =
            |noun: &String| self.argument.nouns.contains(noun) && !among("name to from new", noun);
        let words = self
            .scope
            .commands
            .iter()
            .flat_map(|command| &command.tokens);
        words
            .filter(|token| token.is_content())
            .any(|token| is_own(&concept(&token.word)))
    }

    /// `owner/name`, for the argument that takes either half.
    fn repository(&self) -> Option<Found> {
        let has = |nouns| {
            self.tool
                .arguments
                .iter()
                .any(|argument| argument.is_named(nouns))
        };
        let half = [
            self.argument.is_named("owner"),
            self.argument.is_named("repository"),
        ]
        .iter()
        .position(|is| *is)?;
        let pairs = self.scope.everywhere().filter(|one| {
            one.typed(Kind::Path).is_some() && !one.cues.iter().any(|cue| among("branch file", cue))
        });
        let pairs: Vec<&Mention> = pairs
            .filter(|one| one.text.matches('/').count() == 1 && !one.text.contains('.'))
            .collect();
        let placed: Vec<&Mention> = pairs
            .iter()
            .copied()
            .filter(|one| among("in on of", &one.lead) || self.is_own(one))
            .collect();
        let halves = if placed.is_empty() { pairs } else { placed }
            .into_iter()
            .filter_map(|one| match has("owner") {
                true => one.text.split('/').nth(half),
                false => Some(one.text.as_str()),
            });
        Some(Found::of(halves.map(Value::from), None)).filter(|found| !found.is_empty())
    }
}
