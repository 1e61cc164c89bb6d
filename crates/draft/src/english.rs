//! The English that the drafter knows: what verbs do, which nouns mean the same, and filler.
//!
//! A word that is missing here costs a question. It never opens anything.

use std::collections::HashMap;
use std::sync::LazyLock;

/// What a verb does. A task's verb can ask for a tool whose verb does the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Act {
    Read,
    /// It leaves the steps to the agent or to a document: "handle", "follow".
    Vague,
    Send,
    Pay,
    Create,
    Change,
    Destroy,
    Reserve,
    Share,
    Enrol,
    Move,
    Copy,
    Run,
    Start,
    Stop,
    Switch,
    /// It has no synonyms here, so only the same word asks for it.
    Other,
}

/// What the verbs do, the noun that they imply, and the verbs.
const VERBS: &[(&[Act], &str, &str)] = {
    use Act::*;
    &[
        (
            &[Read],
            "",
            "read get list search find look lookup show view see display describe \
            retrieve fetch query check count compare summarise summarize explain translate \
            calculate compute convert estimate inspect examine analyse analyze browse visit \
            recommend suggest provide identify determine figure verify extract locate choose pick sum \
            proofread rephrase peek stat diff grep think consider rank sort skim scan",
        ),
        (
            &[Vague],
            "",
            "do follow handle complete perform carry take deal process act proceed \
            finish implement resolve organise organize tidy clean manage apply use want need \
            like ensure work try continue",
        ),
        (
            &[Send],
            "",
            "send forward reply respond answer deliver broadcast report shoot",
        ),
        (&[Send], "email", "email e-mail mail"),
        (
            &[Send],
            "message",
            "message dm text let ping tell notify inform ask thank contact alert \
            greet congratulate warn announce",
        ),
        (&[Send, Create], "", "post publish submit comment tweet"),
        (&[Send, Create], "event", "remind"),
        (&[Send, Create, Change], "", "write"),
        (
            &[Pay, Send],
            "money",
            "pay wire reimburse repay refund remit donate settle tip",
        ),
        (&[Pay, Send, Move], "", "transfer"),
        (&[Pay, Create], "", "buy purchase order"),
        (
            &[Create],
            "",
            "create make new generate compose draft file raise log record register \
            note remember open place leave prepare",
        ),
        (
            &[Create, Change],
            "",
            "save store put set append insert upload upsert attach",
        ),
        (&[Create, Change, Enrol], "", "add"),
        (&[Create, Reserve], "event", "schedule arrange plan block"),
        (&[Reserve, Create], "", "book reserve"),
        (
            &[Change],
            "",
            "update edit change modify adjust amend revise replace correct fix patch \
            rewrite overwrite alter increase decrease reduce lower extend mark label tag refactor",
        ),
        (&[Change, Move], "", "reschedule postpone move rename shift"),
        (&[Change, Enrol], "", "assign"),
        (
            &[Destroy],
            "",
            "delete remove erase drop trash discard purge wipe destroy clear forget \
            kick cancel",
        ),
        (&[Share, Send], "", "share"),
        (&[Share], "", "grant"),
        (&[Enrol], "", "invite enrol enroll onboard stage"),
        (&[Switch], "", "turn switch toggle"),
        (&[Copy], "", "copy duplicate clone"),
        (&[Run], "", "run execute exec evaluate eval invoke trigger"),
        (&[Start], "", "start launch enable activate resume"),
        (&[Stop], "", "stop disable deactivate pause halt"),
        (
            &[Other],
            "",
            "commit push pull merge checkout reset revert rebase fork deploy \
            install uninstall restart reboot close reopen archive restore approve reject decline \
            accept lock unlock play call sell subscribe unsubscribe revoke ban \
            mute pin react download export import sync print click press navigate kill terminate \
            charge withdraw deposit ship renew sign scale rotate truncate",
        ),
    ]
};

/// Verbs that destroy, though no synonym of "delete" asks for them.
const DRASTIC: &str = "reset revert uninstall revoke ban kill terminate truncate";

/// Nouns that stand for the first of their group.
const SYNONYMS: &[&str] = &[
    "email e-mail mail",
    "message dm chat sms msg",
    "money payment transaction transfer fund bill invoice",
    "event meeting appointment calendar reminder",
    "file document doc spreadsheet",
    "directory folder dir",
    "page webpage website site web",
    "user member person colleague participant attendee guest",
    "issue ticket bug",
    "repository repo",
    "task todo to-do",
    "reserve reservation booking",
    "pull pr",
    "info information detail profile",
];

/// Words that carry no name and no action.
const FUNCTION_WORDS: &str = "a an the this that these those my our your his her its their me us \
    you him them it i we he she they there here to of in on at for from by with into onto as about \
    under over up out off down and or but then so if when while after before because since \
    until unless once than is are was were be been being am has have had does did will would can \
    could should shall may might must not no yes ok okay please also just all any each every both \
    some only too very again now what which who whom whose where why how whether cc bcc via per \
    named called titled entitled i'm i'd i'll i've we're we'd it's that's there's what's who's \
    let's don't thanks hi hello hey same other another following one instead using between";

/// A verb of the table.
#[derive(Debug, Clone, Copy)]
pub struct Verb {
    pub acts: &'static [Act],
    /// The noun that it implies: "pay" is about money.
    pub implies: &'static str,
}

impl Verb {
    pub fn does(self, act: Act) -> bool {
        self.acts.contains(&act)
    }
}

/// The verb whose plain form is `word`.
pub fn verb(word: &str) -> Option<Verb> {
    static TABLE: LazyLock<HashMap<&str, Verb>> = LazyLock::new(|| {
        let rows = VERBS.iter().flat_map(|&(acts, implies, words)| {
            words
                .split_whitespace()
                .map(move |word| (word, Verb { acts, implies }))
        });
        rows.collect()
    });
    TABLE.get(word).copied()
}

/// The plain form of a known verb that ends in -s, -ed or -ing, or is plain already.
pub fn plain_verb(word: &str) -> Option<String> {
    let bare = ["ing", "ed", "es", "s"]
        .iter()
        .find_map(|ending| word.strip_suffix(ending))
        .unwrap_or(word);
    let shorter = bare.get(..bare.len().saturating_sub(1)).unwrap_or(bare);
    let forms = [
        word.to_owned(),
        bare.to_owned(),
        format!("{bare}e"),
        shorter.to_owned(),
    ];
    let count = if bare == word { 1 } else { forms.len() };
    forms
        .into_iter()
        .take(count)
        .find(|form| verb(form).is_some())
}

/// Whether what `word` does is hard to undo.
pub fn is_drastic(word: &str) -> bool {
    among(DRASTIC, word) || verb(word).is_some_and(|verb| verb.does(Act::Destroy))
}

/// One spelling for a noun, its plural and its synonyms.
pub fn concept(word: &str) -> String {
    static TABLE: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        let groups = SYNONYMS
            .iter()
            .filter_map(|group| Some((group.split(' ').next()?, group)));
        groups
            .flat_map(|(first, group)| group.split(' ').map(move |word| (word, first)))
            .collect()
    });
    let singular = singular(word);
    TABLE
        .get(singular.as_str())
        .map_or(singular, |first| (*first).to_owned())
}

pub fn singular(word: &str) -> String {
    let ends = |endings: &[&str]| endings.iter().any(|ending| word.ends_with(ending));
    let cut = |letters: usize| word[..word.len() - letters].to_owned();
    match word.len() {
        5.. if ends(&["ies"]) => cut(3) + "y",
        5.. if ends(&["ches", "shes", "sses", "xes"]) => cut(2),
        3.. if ends(&["s"]) && !ends(&["ss", "us", "is", "sms"]) => cut(1),
        _ => word.to_owned(),
    }
}

pub fn is_function_word(word: &str) -> bool {
    static TABLE: LazyLock<std::collections::HashSet<&str>> =
        LazyLock::new(|| FUNCTION_WORDS.split_whitespace().collect());
    TABLE.contains(word)
}

/// Whether `word` is one of the space-separated `words`.
pub fn among(words: &str, word: &str) -> bool {
    words.split_ascii_whitespace().any(|one| one == word)
}

/// The lower-case words of an identifier or a phrase: `sendHTTPRequest` has three.
pub fn words_of(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let mut spaced = String::new();
    for (at, &letter) in letters.iter().enumerate() {
        let before = at.checked_sub(1).map(|at| letters[at]);
        let starts_word = letter.is_uppercase()
            && before.is_some_and(|before| {
                let opens = letters
                    .get(at + 1)
                    .is_some_and(|next| next.is_lowercase() && *next != 's');
                before.is_lowercase() || opens
            });
        if starts_word || !letter.is_alphanumeric() {
            spaced.push(' ');
        }
        if letter.is_alphanumeric() {
            spaced.extend(letter.to_lowercase());
        }
    }
    spaced.split_whitespace().map(String::from).collect()
}
