//! The values that a turn gives for one argument.

use coda_policy::Kind;
use serde_json::Value;

use super::scope::{Scope, Tier};
use crate::english::among;
use crate::request::{Form, Mention, Shape};
use crate::tools::{Ability, Argument, Effect, End, Role};

pub const TIERS: [Tier; 4] = [Tier::Direct, Tier::Aside, Tier::Stated, Tier::Earlier];
/// These make the sender of something its receiver.
const ANSWERS: &str = "reply respond answer refund reimburse repay thank";

/// With one of these, a sum is to be worked out and the task's numbers are only its terms.
const COMPUTED: &str = "difference rest remainder remaining half double plus minus + % percent";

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

    pub fn of(values: impl IntoIterator<Item = Value>, kind: Option<Kind>) -> Self {
        let values: Vec<Value> = values.into_iter().collect();
        Self {
            count: values.len(),
            values,
            kind,
            ..Self::default()
        }
    }

    /// Quoted wording, in which `{name}` is for the agent to fill.
    pub fn worded(mentions: Vec<&Mention>) -> Self {
        let (templates, whole): (Vec<&Mention>, Vec<&Mention>) =
            mentions.into_iter().partition(|one| one.text.contains('{'));
        let glob = |one: &&Mention| {
            let mut parts = one.text.split('{');
            let start = super::literal_glob(parts.next().unwrap_or_default());
            parts.fold(start, |glob, part| {
                glob + "*" + &super::literal_glob(part.split_once('}').map_or("", |(_, rest)| rest))
            })
        };
        // A stop inside the quotation marks may be the sentence's own.
        let whole = whole
            .iter()
            .flat_map(|one| [one.text.as_str(), one.text.trim_end_matches(['.', ','])]);
        Self {
            globs: templates.iter().map(glob).collect(),
            ..Self::of(whole.map(Value::from), None)
        }
    }

    pub fn spelt(mentions: &[&Mention]) -> Self {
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
            Role::Text => self.dictated(),
            Role::Ask => Found::default(),
        }
    }

    /// The mentions that pass `test`, from the first tier that has any.
    pub fn nearest(&self, tiers: &[Tier], test: impl Fn(&Mention) -> bool) -> Vec<&'a Mention> {
        let passing = |tier: &Tier| {
            let mut found = self.scope.tier(*tier, self.argument);
            // An aside describes, unless it says where something goes.
            found.retain(|one| {
                test(one)
                    && (*tier != Tier::Aside || one.end() == Some(End::Target) || self.is_own(one))
            });
            // In "delete the files listed in X", X is not what goes.
            if self.tool.effect == Effect::Destroy && self.argument.role == Role::Path {
                found.retain(|one| one.lead.is_empty());
            }
            let is_plural = || self.scope.points_back("them these those");
            let is_ambiguous = *tier == Tier::Earlier && !is_plural() && self.could_mean(&test) > 1;
            Some(found).filter(|found| !found.is_empty() && !is_ambiguous)
        };
        tiers.iter().find_map(passing).unwrap_or_default()
    }

    /// How many things an "it" could stand for.
    fn could_mean(&self, test: &impl Fn(&Mention) -> bool) -> usize {
        let earlier = self.scope.tier(Tier::Earlier, self.argument);
        earlier.into_iter().filter(|one| test(one)).count()
    }

    /// The nouns by which a task labels this argument's value.
    pub fn labels(&self, argument: &Argument) -> Vec<String> {
        let own = argument
            .nouns
            .iter()
            .filter(|noun| !among("id name number to from new path", noun));
        Some(own.cloned().collect::<Vec<_>>())
            .filter(|own| !own.is_empty())
            .unwrap_or_else(|| self.tool.nouns.clone())
    }

    pub fn is_own(&self, mention: &Mention) -> bool {
        mention.is_cued(&self.labels(self.argument))
    }

    pub fn siblings(&self) -> impl Iterator<Item = &'a Argument> {
        let (all, own) = (&self.tool.arguments, &self.argument.path);
        all.iter().filter(move |other| other.path != *own)
    }

    /// Whether a label gives `mention` to another argument: "the news channel" is no user.
    pub fn is_taken(&self, mention: &Mention) -> bool {
        let takes = |other: &Argument| match other.role {
            Role::Title => mention.is_title,
            Role::Text | Role::Flag | Role::Date => false,
            _ => mention.is_cued(&self.labels(other)),
        };
        !self.is_own(mention) && self.siblings().any(takes)
    }

    /// Whether `mention` is at the end of a movement that this argument stands for.
    pub fn is_at_end(&self, mention: &Mention) -> bool {
        let answers = || {
            self.scope
                .commands
                .iter()
                .any(|command| among(ANSWERS, &command.verb) || command.has("back"))
        };
        match (self.argument.end(), mention.end()) {
            (Some(End::Origin), None) => {
                self.argument.role == Role::Path
                    || !self.tool.moves_money() && !self.argument.is_party()
            }
            (Some(End::Origin), end) => end == Some(End::Origin),
            (_, Some(End::Origin)) => answers(),
            // In "move a into it", `a` is no destination.
            (Some(End::Target), None) if mention.is_direct && self.argument.role == Role::Path => {
                !self
                    .scope
                    .tier(Tier::Direct, self.argument)
                    .iter()
                    .any(|one| std::ptr::eq(*one, mention))
            }
            _ => true,
        }
    }

    /// Of several, the ones that a preposition points at: "copy a *to b*".
    pub fn pointed(&self, mut found: Vec<&'a Mention>) -> Vec<&'a Mention> {
        let wanted = self.argument.end().unwrap_or(End::Target);
        if found.iter().any(|one| one.end() == Some(wanted)) {
            found.retain(|one| one.end() == Some(wanted));
        }
        found
    }

    /// The places that the call acts on, or none if the words could mean different ones.
    fn single(&self, found: Vec<&'a Mention>) -> Vec<&'a Mention> {
        let mut found = self.pointed(found);
        if found.iter().any(|one| one.lead.is_empty()) {
            found.retain(|one| one.lead.is_empty());
        }
        // "The folder X" and "in Y" may be two parts of one path.
        let files: Vec<&&Mention> = found.iter().filter(|one| is_file(one)).collect();
        if files.windows(2).any(|pair| pair[0].lead != pair[1].lead) {
            found.clear();
        }
        found
    }

    fn typed(&self, kind: Kind) -> Found {
        let mut found = self.nearest(&TIERS, |one| {
            one.typed(kind).is_some() && self.is_at_end(one)
        });
        // A second address is a reader only if a word says so.
        found.retain(|one| !one.is_extra || among("to cc bcc with into", &one.lead));
        // In "send A the details for B", B is the subject.
        let is_reader = |one: &&Mention| !among("for of on in", &one.lead);
        if kind == Kind::Url {
            found = self.single(found);
        } else if found.iter().any(is_reader) {
            found.retain(is_reader);
        }
        Found::of(
            found.iter().filter_map(|one| one.typed(kind).cloned()),
            Some(kind),
        )
    }

    fn paths(&self) -> Found {
        let is_path = |one: &Mention| one.typed(Kind::Path).is_some();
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
        let into_folder =
            self.argument.end() == Some(End::Target) && found.iter().any(|one| !is_file(one));
        found = self.single(found);
        let names = bare
            .iter()
            .filter(|name| found.iter().any(|one| one.text == name.text));
        let mut joined = Vec::new();
        if let ([folder], false) = (folders.as_slice(), self.argument.is_container()) {
            joined.extend(
                names.map(|name| format!("{}/{}", folder.text.trim_end_matches('/'), name.text)),
            );
        }
        if into_folder {
            let moved = self
                .scope
                .tier(Tier::Direct, self.argument)
                .into_iter()
                .filter(|one| is_path(one) && is_file(one));
            let names: Vec<&str> = moved
                .filter_map(|one| one.text.rsplit('/').next())
                .collect();
            let inside = |folder: &&Mention| {
                names
                    .iter()
                    .map(|name| format!("{}/{name}", folder.text.trim_end_matches('/')))
                    .collect::<Vec<_>>()
            };
            joined.extend(found.iter().filter(|one| !is_file(one)).flat_map(inside));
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
        if is_sum
            && self
                .scope
                .commands
                .iter()
                .any(|command| command.has(COMPUTED))
        {
            return Found::of([], Some(Kind::Number));
        }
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
        if found.len() > 1 && found.iter().any(|one| one.is_extra) {
            found.clear();
        }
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
}

fn is_file(mention: &Mention) -> bool {
    mention
        .text
        .rsplit('/')
        .next()
        .is_some_and(|name| name.contains('.'))
}
