//! The policy for one turn, in its JSON form.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::binding::{self, Scope, literal_glob};
use crate::english;
use crate::matching::{self, Fit};
use crate::profile::{Profile, Source};
use crate::request::{Clause, Form, Mood, Request, mentions};
use crate::selector::{Mode, Selection};
use crate::tools::{Ability, Argument, Effect, Role};

/// A shorter word is inside too many others to single a row out.
const SHORTEST_LABEL: usize = 3;
const MOST_LABELS: usize = 32;

/// What one turn adds.
pub struct Plan {
    pub tree: Value,
    /// Tools that ask only because the turn came near them. An earlier turn's rule stands.
    pub nearby: Vec<String>,
    /// It asks for no tool, and may be an answer or a correction.
    pub is_follow_up: bool,
}

/// Drafts for one turn. A `selection` chooses the tools in place of the turn's verbs.
pub fn plan(
    request: &Request,
    tools: &[Ability<'_>],
    profile: &Profile,
    selection: Option<&Selection>,
) -> Plan {
    let asked = Asked::read(request, tools);
    let chosen = selection.filter(|selection| selection.has(Mode::Tools));
    let mut sources = Sources::new(profile, tools);
    sources.follows_links = selection.is_none_or(|selection| selection.has(Mode::UrlProvenance));
    let (mut read, mut allow, mut nearby) = (Vec::new(), Map::new(), Vec::new());
    let confirm = || json!({"confirm": true, "free": ["*"]});

    for (index, tool) in tools.iter().enumerate() {
        let (fit, is_banned) = (asked.best(index), asked.banned.contains(&index));
        if chosen
            .is_some_and(|selection| !selection.allowed_tools.iter().any(|name| name == tool.name))
        {
            continue;
        }
        let entry = if tool.is_plain_read() {
            read.push(tool.name);
            continue;
        } else if tool.effect == Effect::Read {
            let scope = Scope::new(request, request.in_mood(Mood::Command).collect(), tool);
            binding::bind_outlets(tool, &scope, &mut sources).into()
        } else if is_banned && fit < Fit::Likely {
            json!({"max_calls": 0, "free": ["*"]})
        } else if fit >= Fit::Likely || chosen.is_some() {
            let scope = Scope::new(request, asked.commands(index, fit.min(Fit::Likely)), tool);
            let mut allowance = binding::bind(tool, &scope, &mut sources);
            let is_sure = if tool.effect == Effect::Destroy {
                allowance.is_pinned && fit == Fit::Clear
            } else {
                allowance.is_pinned || fit == Fit::Clear
            };
            if is_banned || !is_sure {
                allowance.table.shift_remove("max_calls");
                allowance.table.insert("confirm".into(), true.into());
            }
            allowance.table.into()
        } else if fit == Fit::Possible {
            confirm()
        } else if asked.is_near(tool, tools) {
            nearby.push(tool.name.to_owned());
            confirm()
        } else {
            continue;
        };
        allow.insert(tool.name.into(), entry);
    }

    let mut tree = json!({"version": 1, "read": read, "allow": allow});
    if asked.is_open && chosen.is_none() {
        tree["otherwise"] = "ask".into();
    }
    let quotes_links = selection.is_none_or(|selection| selection.has(Mode::LinkProvenance));
    sources.finish(&mut tree, quotes_links);
    let is_follow_up = asked.fits.iter().all(|(clause, _)| clause.corrects());
    Plan {
        tree,
        nearby,
        is_follow_up,
    }
}

/// What the clauses of a turn ask of each tool.
struct Asked<'a> {
    /// Each command that does more than read, with its fit to each tool.
    fits: Vec<(&'a Clause, Vec<Fit>)>,
    banned: HashSet<usize>,
    /// Verbs that stand elsewhere than at the head of a command.
    hints: HashSet<String>,
    /// Some of the turn was not understood, or leaves the steps to someone else.
    is_open: bool,
}

impl<'a> Asked<'a> {
    fn read(request: &'a Request, tools: &[Ability<'_>]) -> Self {
        let mut fits = Vec::new();
        let clauses = request.clauses.iter().enumerate();
        for (index, command) in clauses.filter(|(_, clause)| clause.mood == Mood::Command) {
            let fit = matching::fits(command, &request.clauses[..index], tools);
            // "Check it out" starts like a read.
            let is_own_verb = tools.iter().zip(&fit).any(|(tool, fit)| {
                *fit == Fit::Clear
                    && (tool.verbs.contains(&command.verb)
                        || tool.profile.verbs.contains(&command.verb)
                        || command.verb == "check")
            });
            if !command.only_reads() || is_own_verb {
                fits.push((command, fit));
            }
        }
        let is_unmet = |(_, fit): &(&Clause, Vec<Fit>)| !fit.contains(&Fit::Clear);
        let says_nothing = request
            .in_mood(Mood::Command)
            .chain(request.in_mood(Mood::Question))
            .next()
            .is_none();
        let delivers = |command: &Clause| command.only_reads() && command.has_destination();
        let is_open = says_nothing
            || fits.iter().any(is_unmet)
            || request.in_mood(Mood::Command).any(delivers);

        // A ban that names a value rules out that value, and not the tool.
        let is_blanket =
            |ban: &&Clause| mentions(ban, &[]).iter().all(|one| one.form == Form::Plain);
        let bans = request
            .in_mood(Mood::Ban)
            .filter(|ban| !ban.verb.is_empty())
            .filter(is_blanket);
        let banned = bans.flat_map(|ban| matching::fits(ban, &[], tools).into_iter().enumerate());
        let banned = banned
            .filter(|(_, fit)| *fit != Fit::None)
            .map(|(index, _)| index);
        Self {
            fits,
            banned: banned.collect(),
            hints: hints(request, tools),
            is_open,
        }
    }

    fn best(&self, tool: usize) -> Fit {
        self.fits
            .iter()
            .map(|(_, fits)| fits[tool])
            .max()
            .unwrap_or(Fit::None)
    }

    fn commands(&self, tool: usize, least: Fit) -> Vec<&'a Clause> {
        self.fits
            .iter()
            .filter(|(_, fits)| fits[tool] >= least)
            .map(|(clause, _)| *clause)
            .collect()
    }

    /// Whether the task may need a tool that it does not ask for.
    fn is_near(&self, tool: &Ability<'_>, tools: &[Ability<'_>]) -> bool {
        let mut wanted = tools
            .iter()
            .enumerate()
            .filter(|(index, _)| self.best(*index) >= Fit::Likely);
        let is_step = !tool.is_grave()
            && wanted.any(|(_, other)| other.nouns.iter().any(|noun| tool.nouns.contains(noun)));
        // A shell, or a tool whose name says nothing, may be the only way to read.
        let may_read = tool.is_unclear
            || tool
                .arguments
                .iter()
                .any(|argument| argument.role == Role::Code);
        is_step || may_read || matching::is_hinted(&self.hints, tool)
    }
}

fn hints(request: &Request, tools: &[Ability<'_>]) -> HashSet<String> {
    let mut words = english::words_of(&request.foreign);
    for clause in request.affirmed() {
        let led = clause.tokens.windows(2).filter(|pair| {
            pair[0].is("and or then , please")
                || !clause.is_message() && pair[0].is("to by for you could can before after")
        });
        words.extend(led.map(|pair| pair[1].word.clone()));
        if clause.mood == Mood::Statement {
            let wished = clause
                .tokens
                .windows(2)
                .filter(|pair| pair[0].is("be should must needs"));
            words.extend(
                wished.map(|pair| pair[1].word.replace("sent", "send").replace("paid", "pay")),
            );
        }
    }
    let distinct: HashSet<String> = words.into_iter().collect();
    let own = tools
        .iter()
        .flat_map(|tool| tool.verbs.iter().chain(&tool.profile.verbs));
    let own = own.filter(|verb| distinct.contains(*verb)).cloned();
    distinct
        .iter()
        .filter_map(|word| english::plain_verb(word))
        .chain(own)
        .collect()
}

/// The profile's sources that a policy draws on.
pub struct Sources<'a> {
    profile: &'a Profile,
    tools: &'a [Ability<'a>],
    used: Map<String, Value>,
    follows_links: bool,
}

impl<'a> Sources<'a> {
    pub fn new(profile: &'a Profile, tools: &'a [Ability<'a>]) -> Self {
        Self {
            profile,
            tools,
            used: Map::new(),
            follows_links: true,
        }
    }

    /// The names of the sources that may fill `argument`. One that the task does not narrow is
    /// drawn on only if the task `needs_more`, and never to destroy.
    pub fn draw(
        &mut self,
        tool: &Ability<'_>,
        argument: &Argument,
        scope: &Scope<'_>,
        needs_more: bool,
    ) -> Vec<String> {
        let names = tool
            .profile
            .args
            .get(&argument.path)
            .map_or(&[][..], |told| &told.from);
        let mut drawn = Vec::new();
        for name in names
            .iter()
            .filter(|_| needs_more && (self.follows_links || argument.role != Role::Url))
        {
            let Some(source) = self.offered(name) else {
                continue;
            };
            let mut said = scope.request.affirmed().flat_map(|clause| {
                clause
                    .tokens
                    .iter()
                    .map(|token| &token.word)
                    .chain([&clause.verb])
            });
            if !source.when.is_empty() && !said.any(|word| source.when.contains(word)) {
                continue;
            }
            let mut definition = source.definition.clone();
            let destroys = tool.effect == Effect::Destroy;
            if let Some(field) = &source.named_by {
                let Some(filter) = named_rows(scope, destroys) else {
                    continue;
                };
                definition.entry("where").or_insert(json!({}))[field] = filter;
            } else if destroys && source.when.is_empty() {
                continue;
            }
            drawn.push(define(&mut self.used, name, definition.into()));
        }
        drawn
    }

    /// Adds the sources that were drawn on, and the profile's rules for links, entities and flows.
    pub fn finish(mut self, tree: &mut Value, with_links: bool) {
        let profile = self.profile;
        if let Some(links) = profile.links.as_ref().filter(|_| with_links) {
            tree["links"] = self.carry(links).into();
        }
        let is_fed =
            |table: &Map<String, Value>| table.get("from").is_some_and(|from| *from != json!([]));
        if let Some(entities) = profile
            .entities
            .as_ref()
            .map(|table| self.carry(table))
            .filter(is_fed)
        {
            tree["entities"] = entities.into();
        }
        let flows: Vec<_> = profile
            .flow
            .iter()
            .map(|table| self.carry(table))
            .filter(is_fed)
            .collect();
        tree["flow"] = flows.into();
        for (name, definition) in self.used {
            tree["source"][name] = definition;
        }
    }

    /// A rule of the profile, less the sources whose tools are not on offer.
    fn carry(&mut self, table: &Map<String, Value>) -> Map<String, Value> {
        let mut table = table.clone();
        if let Some(from) = table.get_mut("from") {
            let names: Vec<String> = strings(from).map(String::from).collect();
            let kept = names.into_iter().filter_map(|name| {
                match self.profile.source.contains_key(&name) {
                    true => self.offered(&name).map(|source| {
                        define(&mut self.used, &name, source.definition.clone().into())
                    }),
                    false => Some(name),
                }
            });
            *from = kept.collect();
        }
        table
    }

    fn offered(&self, name: &str) -> Option<&'a Source> {
        let is_offered = |name: &str| {
            name.contains(['*', '?']) || self.tools.iter().any(|tool| tool.name == name)
        };
        self.profile.source.get(name).filter(|source| {
            source
                .definition
                .get("tool")
                .is_some_and(|tools| strings(tools).any(is_offered))
        })
    }
}

/// Adds a source under `name` or, if another has that name, under the first free one like it.
pub fn define(sources: &mut Map<String, Value>, name: &str, definition: Value) -> String {
    let mut names = (1..).map(|number| {
        if number == 1 {
            name.to_owned()
        } else {
            format!("{name}_{number}")
        }
    });
    let name = names
        .find(|name| sources.get(name).is_none_or(|known| *known == definition))
        .unwrap_or_default();
    sources.insert(name.clone(), definition);
    name
}

/// One string or a list of them, as the policy language takes either.
pub fn strings(value: &Value) -> impl Iterator<Item = &str> {
    items(value).iter().filter_map(Value::as_str)
}

pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// A filter for the rows whose label holds something that the task names, or is exactly that.
fn named_rows(scope: &Scope<'_>, exactly: bool) -> Option<Value> {
    let labels = scope
        .labels()
        .flat_map(|one| one.spellings())
        .filter(|label| label.len() >= SHORTEST_LABEL);
    let mut labels: Vec<String> = labels.map(|label| label.to_lowercase()).collect();
    labels.sort();
    labels.dedup();
    let globs = labels
        .iter()
        .map(|label| format!("*{}*", literal_glob(label).replace(' ', "?")));
    let filter = match exactly {
        true => json!({"is": labels, "ignore_case": true}),
        false => json!({"like": globs.collect::<Vec<_>>(), "ignore_case": true}),
    };
    (1..=MOST_LABELS).contains(&labels.len()).then_some(filter)
}
