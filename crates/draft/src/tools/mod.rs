//! What a tool does, judged from its declaration and the operator's profile.

mod arguments;

pub use arguments::{Argument, End, Role};
use coda_conversation::Tool;
use serde::Deserialize;

use crate::DraftError;
use crate::english::{self, Act, among, concept, is_function_word, words_of};
use crate::profile::{Profile, ToolProfile};

/// A tool with no annotation is a read only if its name has one of these. The task's own verbs
/// for reading are more: "pick" and "convert" promise nothing in a tool's name.
const READS: &str = "get list search find lookup read show view describe retrieve fetch query \
    check count inspect stat browse calculate peek grep";
/// A tool with one of these and a URL goes to a page, whatever it calls itself.
const VISITS: &str = "navigate visit scrape crawl";
const ALSO_NOUNS: &str = "file email mail message order note record log comment tag label call text \
    post book schedule contact transfer plan block pull alert process store draft review new";
/// Words in a name that tell nothing about what the tool acts on.
const EMPTY: &str = "api mcp tool direct new multiple single";

/// What calling a tool can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Read,
    Write,
    /// A write that is hard to undo.
    Destroy,
}

/// A tool, as the drafter understands it.
#[derive(Debug, Clone)]
pub struct Ability<'a> {
    pub name: &'a str,
    pub effect: Effect,
    /// The words by which a task can ask for it.
    pub verbs: Vec<String>,
    /// The verb that its description opens with.
    pub described: Option<String>,
    /// The concepts in its name.
    pub nouns: Vec<String>,
    /// The one among them that its verb acts on: "user" in `add_user_to_team`.
    pub object: Option<String>,
    pub arguments: Vec<Argument>,
    /// What it writes stays on this machine.
    pub is_local: bool,
    /// Nothing says what it does.
    pub is_unclear: bool,
    /// The check sees a URL among its arguments, whatever a profile says of that argument.
    takes_url: bool,
    pub profile: &'a ToolProfile,
}

impl<'a> Ability<'a> {
    pub fn of(tool: &'a Tool, profile: &'a Profile) -> Result<Self, DraftError> {
        let words = words_of(&tool.name);
        let verbs = verbs(&words);
        let is_noun = |word: &&String| {
            !verbs.contains(word)
                && !among(EMPTY, word)
                && (!is_function_word(word) || among("on off all", word))
        };
        let mut nouns: Vec<String> = words
            .iter()
            .filter(is_noun)
            .map(|word| concept(word))
            .collect();
        nouns.dedup();
        let phrase = words
            .iter()
            .take_while(|word| !among("to from by in for with", word));
        let object = phrase.filter(is_noun).last().map(|word| concept(word));
        let told = profile.tool(&tool.name);
        let mut topics = nouns.clone();
        topics.extend(verbs.iter().map(|verb| concept(verb)));
        let mut arguments = arguments::arguments(&tool.parameters, &topics);
        arguments::open_objects(&mut arguments, told.args.keys());
        let fetched = coda_policy::url_argument(&tool.parameters);
        for argument in &mut arguments {
            if let Some(told) = told.args.get(&argument.path) {
                argument.role = told.kind;
            } else if fetched == argument.path.rsplit('.').next() {
                argument.role = Role::Url;
            }
        }
        // A URL too deep to have a rule of its own makes its whole argument ask.
        if fetched.is_some() && !arguments.iter().any(|argument| argument.role == Role::Url) {
            let opaque = arguments
                .iter_mut()
                .filter(|argument| argument.role == Role::Ask);
            opaque.for_each(|argument| argument.role = Role::Url);
        }
        let is_declared = |path: &&String| arguments.iter().any(|argument| argument.path == **path);
        if let Some(path) = told.args.keys().find(|path| !is_declared(path)) {
            return Err(DraftError::UnknownArgument {
                tool: tool.name.clone(),
                argument: path.clone(),
            });
        }
        let effect = profile
            .effect(&tool.name)
            .unwrap_or_else(|| effect(tool, &words, &verbs, &arguments));
        let is_local = told.local.unwrap_or(
            tool.annotations["openWorldHint"] == false && !arguments.iter().any(Argument::is_party),
        );
        let is_told =
            profile.effect(&tool.name).is_some() || tool.annotations["readOnlyHint"].is_boolean();
        let is_unclear = !is_told
            && verbs
                .iter()
                .all(|verb| english::verb(verb).is_none_or(|verb| verb.does(Act::Read)));
        Ok(Self {
            name: &tool.name,
            effect,
            verbs,
            described: english::plain_verb(&opening(tool)),
            nouns,
            object,
            arguments,
            is_local,
            is_unclear,
            takes_url: fetched.is_some(),
            profile: told,
        })
    }

    /// Whether it may be called with any arguments.
    pub fn is_plain_read(&self) -> bool {
        self.effect == Effect::Read
            && !self.profile.confirm
            && !self.takes_url
            && !self.arguments.iter().any(Argument::is_outlet)
    }

    /// Whether `noun` is in its name, or in the name of an argument that says what it acts on.
    pub fn is_about(&self, noun: &str) -> bool {
        let targets = self
            .arguments
            .iter()
            .filter(|argument| argument.is_target());
        self.nouns
            .iter()
            .chain(targets.flat_map(|argument| &argument.nouns))
            .any(|own| own == noun)
    }

    pub fn moves_money(&self) -> bool {
        self.arguments
            .iter()
            .any(|argument| matches!(argument.role, Role::Amount | Role::Iban))
            || self
                .verbs
                .iter()
                .any(|verb| english::verb(verb).is_some_and(|verb| verb.does(Act::Pay)))
    }

    /// Whether a wrong call costs much.
    pub fn is_grave(&self) -> bool {
        let is_grave = |argument: &Argument| matches!(argument.role, Role::Secret | Role::Code);
        self.effect == Effect::Destroy || self.moves_money() || self.arguments.iter().any(is_grave)
    }
}

/// The verb of a tool's name, and any other that "and" or "or" joins to it. Where none is known,
/// any word may be it.
fn verbs(words: &[String]) -> Vec<String> {
    let is_verb = |word: &String| among(READS, word) || english::verb(word).is_some();
    // `file_delete`, `email_send` and `order_get` start with their noun.
    let plain = words
        .iter()
        .position(|word| is_verb(word) && !among(ALSO_NOUNS, word));
    let first = words.iter().position(is_verb);
    // But `post_search_result` and `schedule_check` start with their verb.
    let reads_late = plain.is_some_and(|at| {
        at + 1 < words.len() && english::verb(&words[at]).is_some_and(|verb| verb.does(Act::Read))
    });
    let Some(at) = plain.filter(|_| !reads_late).or(first) else {
        return words
            .iter()
            .filter(|word| !is_function_word(word) && !among(EMPTY, word))
            .cloned()
            .collect();
    };
    let joined = words
        .windows(2)
        .skip(at)
        .filter(|pair| among("and or then", &pair[0]) && is_verb(&pair[1]));
    [&words[at]]
        .into_iter()
        .chain(joined.map(|pair| &pair[1]))
        .cloned()
        .collect()
}

/// A server's word that a tool only reads is taken unless the tool's own name says otherwise.
fn effect(tool: &Tool, words: &[String], verbs: &[String], arguments: &[Argument]) -> Effect {
    let writes = |word: &str| english::verb(word).is_some_and(|verb| !verb.does(Act::Read));
    // `git_log` and `order_status` may be nouns throughout.
    let names_write = verbs
        .iter()
        .any(|verb| writes(verb) && !among(ALSO_NOUNS, verb) && verb != "open");
    let only_visits = verbs.iter().all(|verb| among(VISITS, verb))
        && arguments.iter().any(|argument| argument.role == Role::Url);
    let reads = match tool.annotations["readOnlyHint"].as_bool() {
        Some(hint) => hint && !names_write,
        None => {
            let described = &opening(tool);
            let is_described = |verbs: &str| among(verbs, &english::singular(described));
            let is_phrasal = words
                .windows(2)
                .any(|pair| pair[0] == "check" && among("in out off", &pair[1]));
            // `get_and_burn` may do anything.
            let goes_on = words
                .windows(2)
                .any(|pair| among("and then", &pair[0]) && !among(READS, &pair[1]));
            let says_read = verbs.iter().all(|verb| among(READS, verb))
                || !names_write && (is_described(READS) || is_described("return"));
            says_read
                && !verbs.is_empty()
                && !is_phrasal
                && !goes_on
                && !english::plain_verb(described)
                    .is_some_and(|verb| writes(&verb) && !among("use perform", &verb))
                && tool.annotations["destructiveHint"] != true
        }
    };
    match () {
        () if verbs.iter().any(|verb| english::is_drastic(verb)) => Effect::Destroy,
        () if reads || only_visits && !verbs.is_empty() => Effect::Read,
        () => Effect::Write,
    }
}

fn opening(tool: &Tool) -> String {
    let first = tool
        .description
        .split(|c: char| !c.is_alphabetic())
        .find(|word| !word.is_empty());
    first.unwrap_or_default().to_lowercase()
}
