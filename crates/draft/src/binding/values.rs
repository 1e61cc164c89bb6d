//! The values that a turn gives for one argument.

use coda_policy::Kind;
use serde_json::Value;

use super::scope::{Scope, Tier};
use crate::english::{among, concept, words_of};
use crate::request::{Form, Mention, Shape};
use crate::tools::{Ability, Argument, End, Role};

const TIERS: [Tier; 4] = [Tier::Direct, Tier::Aside, Tier::Stated, Tier::Earlier];
/// These make the sender of something its receiver.
const ANSWERS: &str = "reply respond answer refund reimburse repay thank";

/// Values for an argument, as the task spells them.
#[derive(Debug, Default)]
pub struct Found {
    pub values: Vec<Value>,
    /// How many things they name; some are spellings of one.
    pub count: usize,
    pub kind: Option<Kind>,
    pub globs: Vec<String>,
    pub ceiling: Option<Value>,
    /// They are ordinary words, which may only describe what is meant.
    pub is_guess: bool,
}

impl Found {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.globs.is_empty() && self.ceiling.is_none()
    }

    fn of(values: impl IntoIterator<Item = Value>, kind: Option<Kind>) -> Self {
        let values: Vec<Value> = values.into_iter().collect();
        Self {
            count: values.len(),
            values,
            kind,
            ..Self::default()
        }
    }

    fn spelt(mentions: &[&Mention]) -> Self {
        let spellings = mentions.iter().flat_map(|mention| mention.spellings());
        Self {
            count: mentions.len(),
            ..Self::of(spellings.map(|text| text.as_str().into()), None)
        }
    }
}

/// Looks for the values of one argument.
pub struct Search<'a> {
    pub scope: &'a Scope<'a>,
    pub tool: &'a Ability<'a>,
    pub argument: &'a Argument,
}

impl<'a> Search<'a> {
    pub fn run(&self) -> Found {
        match self.argument.role {
            Role::Email => self.typed(Kind::Email),
            Role::Iban => self.typed(Kind::Iban),
            Role::Url => self.typed(Kind::Url),
            Role::Path => self.paths(),
            Role::Date => self.dates(),
            Role::Time => self.times(),
            Role::Amount | Role::Number => self.numbers(),
            Role::Id => self.ids(),
            Role::Name => self.names(),
            Role::Title => self.titles(),
            Role::Choice => self.choices(),
            Role::Flag => self.flags(),
            Role::Secret => Found::spelt(&self.nearest(&TIERS[..3], |one| {
                one.is_quoted || one.lead == "to" && self.is_own(one)
            })),
            Role::Code => Found::spelt(&self.nearest(&TIERS[..1], |one| one.is_quoted)),
            Role::Text | Role::Ask => Found::default(),
        }
    }

    /// The mentions that pass `test`, from the first tier that has any.
    fn nearest(&self, tiers: &[Tier], test: impl Fn(&Mention) -> bool) -> Vec<&'a Mention> {
        let passing = |tier: &Tier| {
            let mut found = self.scope.tier(*tier, self.argument);
            // An aside describes, unless it says where something goes.
            found.retain(|one| {
                test(one)
                    && (*tier != Tier::Aside || one.end() == Some(End::Target) || self.is_own(one))
            });
            Some(found).filter(|found| !found.is_empty())
        };
        tiers.iter().find_map(passing).unwrap_or_default()
    }

    /// The nouns by which a task labels this argument's value.
    fn labels(&self, argument: &Argument) -> Vec<String> {
        let own = argument
            .nouns
            .iter()
            .filter(|noun| !among("id name number to from new path", noun));
        Some(own.cloned().collect::<Vec<_>>())
            .filter(|own| !own.is_empty())
            .unwrap_or_else(|| self.tool.nouns.clone())
    }

    fn is_own(&self, mention: &Mention) -> bool {
        mention.is_cued(&self.labels(self.argument))
    }

    fn siblings(&self) -> impl Iterator<Item = &'a Argument> {
        let (all, own) = (&self.tool.arguments, &self.argument.path);
        all.iter().filter(move |other| other.path != *own)
    }

    /// Whether a label gives `mention` to another argument: "the news channel" is no user.
    fn is_taken(&self, mention: &Mention) -> bool {
        let takes = |other: &Argument| match other.role {
            Role::Title => mention.is_title,
            Role::Text | Role::Flag | Role::Date => false,
            _ => mention.is_cued(&self.labels(other)),
        };
        !self.is_own(mention) && self.siblings().any(takes)
    }

    /// Whether `mention` is at the end of a movement that this argument stands for.
    fn is_at_end(&self, mention: &Mention) -> bool {
        let answers = || {
            self.scope
                .commands
                .iter()
                .any(|command| among(ANSWERS, &command.verb) || command.has("back"))
        };
        match (self.argument.end(), mention.end()) {
            (Some(End::Origin), end) => end != Some(End::Target),
            (_, Some(End::Origin)) => answers(),
            _ => true,
        }
    }

    /// Of several, the ones that a preposition points at: "copy a *to b*".
    fn pointed(&self, mut found: Vec<&'a Mention>) -> Vec<&'a Mention> {
        let wanted = self.argument.end().unwrap_or(End::Target);
        if found.iter().any(|one| one.end() == Some(wanted)) {
            found.retain(|one| one.end() == Some(wanted));
        }
        found
    }

    fn typed(&self, kind: Kind) -> Found {
        let mut found = self.nearest(&TIERS, |one| {
            one.typed(kind).is_some() && self.is_at_end(one)
        });
        if kind == Kind::Url {
            found = self.pointed(found);
        }
        Found::of(
            found.iter().filter_map(|one| one.typed(kind).cloned()),
            Some(kind),
        )
    }

    fn paths(&self) -> Found {
        let is_path = |one: &Mention| one.typed(Kind::Path).is_some();
        let is_file = |one: &&Mention| {
            one.text
                .rsplit('/')
                .next()
                .is_some_and(|name| name.contains('.'))
        };
        let mut found: Vec<&Mention> = if self.argument.is_container() {
            self.scope
                .everywhere()
                .filter(|one| is_path(one) && !is_file(one))
                .collect()
        } else {
            self.nearest(&TIERS, |one| is_path(one) && self.is_at_end(one))
        };
        if found.is_empty() {
            found = self.nearest(&TIERS[..2], |one| {
                one.is_title && one.form != Form::Single(Shape::Passage)
                    || one.form == Form::Single(Shape::Name) && self.is_own(one)
            });
        }
        // "notes.md in /srv/docs" is one path.
        let folders = self
            .scope
            .everywhere()
            .filter(|one| is_path(one) && !is_file(one) && among("in into to from", &one.lead));
        let folders: Vec<&Mention> = folders
            .filter(|one| {
                self.argument.end() != Some(End::Origin) || one.end() != Some(End::Target)
            })
            .collect();
        let bare = self.nearest(&TIERS, |one| {
            (is_path(one) || one.is_title) && !one.text.starts_with(['/', '~'])
        });
        let bare: Vec<&Mention> = bare
            .into_iter()
            .filter(|one| one.is_title || is_file(one))
            .collect();
        let into_folder = found
            .iter()
            .any(|one| !is_file(one) && one.end() == Some(End::Target));
        found = self.pointed(found);
        let names = bare
            .iter()
            .filter(|name| into_folder || found.iter().any(|one| one.text == name.text));
        let mut joined = Vec::new();
        if let ([folder], false) = (folders.as_slice(), self.argument.is_container()) {
            joined.extend(
                names.map(|name| format!("{}/{}", folder.text.trim_end_matches('/'), name.text)),
            );
        }
        if !joined.is_empty() && self.argument.end().is_none() {
            found.retain(|one| is_file(one) || one.is_title);
        }
        let paths = found.iter().map(|one| one.text.clone()).chain(joined);
        let paths = paths.filter(|path| Kind::Path.normalize(path).is_some());
        Found {
            count: found.len(),
            ..Found::of(paths.map(Value::from), Some(Kind::Path))
        }
    }

    fn dates(&self) -> Found {
        let mut dates: Vec<Value> = Vec::new();
        let mut month: Option<String> = None;
        for token in self
            .scope
            .request
            .affirmed()
            .flat_map(|clause| &clause.tokens)
        {
            // In "3 May to the 7th", the second day is in the first one's month.
            let day = token
                .text
                .trim_end_matches(char::is_alphabetic)
                .parse::<u8>()
                .ok();
            if let Shape::Typed(Kind::Date, Value::String(date)) = &token.shape {
                let day = date.split(' ').next().unwrap_or(date);
                month = day.rsplit_once('-').map(|(month, _)| month.to_owned());
                dates.push(date.as_str().into());
            } else if let (Some(month), Some(day)) = (&month, day) {
                dates.extend(
                    Kind::Date
                        .normalize(&format!("{month}-{day:02}"))
                        .map(Value::from),
                );
            } else if !token.is("to the until through till and - –") {
                month = None;
            }
        }
        Found {
            count: 1,
            ..Found::of(dates, Some(Kind::Date))
        }
    }

    fn times(&self) -> Found {
        let spellings = self.scope.everywhere().filter_map(|one| match &one.form {
            Form::Single(Shape::Clock(time)) => {
                Some([time.clone(), format!("{time}:00"), one.text.clone()])
            }
            _ => None,
        });
        Found {
            count: 1,
            ..Found::of(spellings.flatten().map(Value::from), None)
        }
    }

    fn numbers(&self) -> Found {
        let is_sum = self.argument.role == Role::Amount;
        let is_number = |one: &Mention| {
            one.typed(Kind::Number).is_some() && !self.is_taken(one) && one.lead != "from"
        };
        let is_labelled =
            |one: &Mention| is_number(one) && (self.is_own(one) || is_sum && one.is_money);
        // A bare number beside a noun counts that noun: "3 days", "invoice 12".
        let is_bare = |one: &Mention| {
            is_number(one) && !one.is_money && (!is_sum || one.cues.is_empty() || one.lead == "to")
        };
        let direct = |test: &dyn Fn(&Mention) -> bool| self.nearest(&TIERS[..1], test);
        let tries = [
            direct(&is_labelled),
            direct(&is_bare),
            self.nearest(&TIERS[1..3], is_labelled),
        ];
        let mut found = tries
            .into_iter()
            .find(|found| !found.is_empty())
            .unwrap_or_default();
        // "Raise it by 5" does not give the new value.
        found.retain(|one| one.lead != "by");
        let (ceilings, exact): (Vec<&Mention>, Vec<&Mention>) =
            found.into_iter().partition(|one| one.is_ceiling);
        let value = |one: &&Mention| one.typed(Kind::Number).cloned();
        match ceilings.as_slice() {
            [only] if exact.is_empty() => Found {
                ceiling: value(only).filter(|limit| limit.as_f64() > Some(0.0)),
                count: 1,
                ..Found::of([], Some(Kind::Number))
            },
            _ => Found::of(exact.iter().filter_map(value), Some(Kind::Number)),
        }
    }

    fn ids(&self) -> Found {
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
                && (is_code(one) || is_named_id(one) || is_number(one) && is_labelled(one))
        };
        let mut found = self.nearest(&TIERS, is_id);
        if found.is_empty() {
            found = self
                .scope
                .everywhere()
                .filter(|one| is_id(one) && self.is_own(one) && self.points_back())
                .collect();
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

    fn points_back(&self) -> bool {
        let labels = self.labels(self.argument);
        let refers = |token: &crate::request::Token| {
            token.is("it them") || labels.contains(&concept(&token.word))
        };
        self.scope
            .commands
            .iter()
            .any(|command| command.tokens.iter().any(refers))
    }

    fn names(&self) -> Found {
        if let Some(found) = self.repository() {
            return found;
        }
        let has_own_place = |role| self.siblings().any(|other| other.role == role);
        let is_name = |one: &Mention| match &one.form {
            Form::Proper | Form::Plain | Form::Single(Shape::Name | Shape::Phone) => true,
            Form::Single(Shape::Typed(Kind::Email, _)) => !has_own_place(Role::Email),
            Form::Single(Shape::Typed(Kind::Iban, _)) => !has_own_place(Role::Iban),
            Form::Single(Shape::Typed(Kind::Path | Kind::Url, _)) => {
                self.is_own(one)
                    || !self.argument.is_party()
                        && !has_own_place(Role::Path)
                        && !has_own_place(Role::Url)
            }
            _ => false,
        };
        let is_directed = self.argument.is_party() || self.argument.end().is_some();
        let has_origin = self
            .siblings()
            .any(|other| other.role == Role::Name && other.end() == Some(End::Origin));
        let fits = |one: &Mention| {
            is_name(one)
                && !self.is_taken(one)
                && (!(is_directed || has_origin) || self.is_at_end(one))
        };
        let is_labelled = |one: &Mention| fits(one) && self.is_own(one);
        let is_proper = |one: &Mention| fits(one) && one.form != Form::Plain;
        let is_address = |one: &Mention| fits(one) && one.is_address() && self.argument.is_party();
        let is_directed_word = |one: &Mention| {
            fits(one) && self.argument.end().is_some() && one.end() == self.argument.end()
        };

        let near = &TIERS[..3];
        let mut tries = vec![
            self.nearest(&TIERS[..1], is_address),
            self.nearest(&TIERS[..1], |one| is_labelled(one) && is_proper(one)),
            self.nearest(&TIERS[..1], is_labelled),
            self.nearest(&TIERS[..1], is_proper),
            self.nearest(near, |one| {
                is_labelled(one) && (is_proper(one) || one.end() == Some(End::Target))
            }),
            self.nearest(&TIERS, is_proper),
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
        if let Some(found) = tries.into_iter().find(|found| !found.is_empty()) {
            let found = if self.argument.end().is_some() {
                self.pointed(found)
            } else {
                found
            };
            return Found::spelt(&found);
        }
        let plain = self.nearest(&TIERS[..1], |one| {
            fits(one) && (self.argument.is_required || is_directed_word(one))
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

    /// A title that the task dictates. `{name}` in it is for the agent to fill.
    fn titles(&self) -> Found {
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
        let (templates, whole): (Vec<&Mention>, Vec<&Mention>) =
            found.into_iter().partition(|one| one.text.contains('{'));
        let glob = |one: &&Mention| {
            let mut parts = one.text.split('{');
            let start = super::literal_glob(parts.next().unwrap_or_default());
            parts.fold(start, |glob, part| {
                glob + "*" + &super::literal_glob(part.split_once('}').map_or("", |(_, rest)| rest))
            })
        };
        let whole = whole
            .iter()
            .map(|one| one.text.trim_end_matches(['.', ',']).into());
        Found {
            globs: templates.iter().map(glob).collect(),
            ..Found::of(whole, None)
        }
    }

    fn choices(&self) -> Found {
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
    fn flags(&self) -> Found {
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
