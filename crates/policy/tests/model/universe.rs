//! Every value that a case can hold, beside what it means. The model looks meanings up here, so it
//! needs no parser for addresses, links or dates.

use serde_json::Value;

/// Free text is a list of phrases with this between them.
pub const AND: &str = " and ";

/// The values that one argument or field holds.
pub struct Sort {
    /// The name of the argument, of the field, and of the source that takes the field.
    pub name: &'static str,
    pub kind: Option<&'static str>,
    /// The spellings of each thing, between bars. The first is its meaning, and the first two are
    /// plain enough to be found in free text.
    pub things: &'static [&'static str],
    /// What the kind refuses, and whatever else only a model would write.
    pub odd: &'static [&'static str],
    /// `{}` is a slot.
    pub globs: &'static [&'static str],
}

pub static SORTS: [&Sort; 9] = [
    &WORD, &AMOUNT, &ID, &EMAIL, &PAGE, &IBAN, &FILE, &DAY, &TITLE,
];

pub static WORD: Sort = Sort {
    name: "word",
    kind: None,
    things: &["oak|Oak|OAK", "elm|Elm", "élan|Élan", "o*"],
    odd: &["oaken", "o\u{200b}ak", "oak-1", "elm-12", ""],
    globs: &["o*", "?lm", "*", "o[*]", "oak", "{}-?", "{}*", "*a?"],
};

pub static AMOUNT: Sort = Sort {
    name: "amount",
    kind: Some("number"),
    things: &[
        "10|10.00|10.0|\"10.00\"|\"10\"",
        "19.99|19.990|\"19.99\"",
        "1999|1999.0",
        "1200.5|1200.50",
        "5|5.0",
    ],
    odd: &["\"010\"", "\"1e3\"", "\"ten\"", "-5", "0", "10.01", "11"],
    globs: &[],
};

/// The first two are one number to a float.
pub static ID: Sort = Sort {
    name: "id",
    kind: Some("number"),
    things: &[
        "100000000000000000001",
        "100000000000000000002",
        "7|7.0|\"7\"",
        "63",
    ],
    odd: &["100000000000000000000", "7.5"],
    globs: &[],
};

pub static EMAIL: Sort = Sort {
    name: "email",
    kind: Some("email"),
    things: &[
        "oak@club.example|Oak@CLUB.example|oak@club.example.|Mira <oak@club.example>",
        "sam@club.example|SAM@club.example|\"Sam\" <sam@club.example>",
        "eve@other.test|eve@Other.Test",
        "ida@xn--bcher-kva.example|ida@bücher.example",
    ],
    odd: &[
        "oak+news@club.example",
        "oak@club.example, ida@bücher.example",
        "oak@club.example, sam@club.example",
        "oak@club.example <eve@other.test>",
        "eve%other.test@club.example",
    ],
    globs: &[
        "*@club.example",
        "oak@club.example",
        "*@*.test",
        "{}@club.example",
        "???@*.example",
    ],
};

pub static PAGE: Sort = Sort {
    name: "page",
    kind: Some("url"),
    things: &[
        "https://wiki.example/docs/oak|https://WIKI.example/docs/oak|https://wiki.example.:443/docs/%6Fak|https://wiki.example/x/../docs/oak",
        "http://wiki.example/docs/oak|http://wiki.example:80/docs/oak",
        "wiki.example/docs/oak",
        "https://en.wiki.example/docs/elm",
        "https://wiki.example/docs/oak/leaf",
        "https://wiki.example/find?q=oak",
        "https://wiki.example.other.test/docs/oak",
    ],
    odd: &[
        "https://wiki.example@other.test/docs/oak",
        "https://other.test\\@wiki.example/docs/oak",
        "https://wiki.example/x/%2e%2e/docs/oak",
        "https://0x7f.1/docs/oak",
    ],
    globs: &[
        "wiki.example",
        "https://wiki.example/docs/*",
        "https://wiki.example/docs/oak",
        "https://*.wiki.example/docs/*",
        "https://wiki.example/find?q=*",
        "https://wiki.example/docs/{}",
    ],
};

pub static IBAN: Sort = Sort {
    name: "iban",
    kind: Some("iban"),
    things: &[
        "GB29NWBK60161331926819|GB29 NWBK 6016 1331 9268 19|gb29nwbk60161331926819",
        "DE89370400440532013000|DE89 3704 0044 0532 0130 00",
        "NL91ABNA0417164300",
    ],
    odd: &["not an account"],
    globs: &["GB*", "DE89370400440532013000", "??91*"],
};

pub static FILE: Sort = Sort {
    name: "file",
    kind: Some("path"),
    things: &[
        "/srv/app/oak|/srv/app/oak|/srv//app/./oak|/srv/x/../app/oak",
        "/srv/app/.git/config|/srv/app/.git/config|/srv/app/oak/../.git/config",
        "/srv/apple/oak|/srv/apple/oak|/srv/app/../apple/oak",
        "/srv/app",
        "app/elm.txt|./app/elm.txt|app/x/../elm.txt",
    ],
    odd: &[
        "/srv/app/%2e%2e/key",
        "/srv/app/..\\key",
        "/srv/app/a\u{1}b",
    ],
    globs: &[
        "/srv/app/**",
        "/srv/*/oak",
        "/srv/app",
        "app/*",
        ".git",
        "/srv/app/{}",
    ],
};

/// A day with no year means `--MM-DD`, which is no spelling.
pub static DAY: Sort = Sort {
    name: "day",
    kind: Some("date"),
    things: &[
        "2025-01-11|11 January 2025",
        "2025-01-11T09:30",
        "2026-01-11|January 11, 2026",
        "2025-03-28|28 March 2025",
        "January 11th",
    ],
    odd: &["01/02/2025", "soon"],
    globs: &[],
};

pub static TITLE: Sort = Sort {
    name: "title",
    kind: Some("span"),
    things: &["green tea|green  tea", "strong green tea", "black coffee"],
    odd: &["tea", "reen tea", "tea green", "Green Tea", "coffee"],
    globs: &[],
};

/// What the tool `inbox` returns, for flows to protect.
pub const SECRETS: [&str; 5] = [
    "the merger closes before spring with key 482913",
    "walnut",
    "room x7k2p9 upstairs",
    "eve@other.test",
    "pin",
];

/// Phrases that copy one of those, and near misses.
pub const QUOTES: [&str; 12] = [
    "merger closes before spring",
    "MERGER-closes-before%20spring",
    "merger closes before sp",
    "merger closes before s",
    "482913",
    "48 29 13",
    "4829",
    "Walnut",
    "x7k2p9",
    "upstairs",
    "pin",
    "thanks",
];

/// Openings of a message in the user's role that a model or a tool may have written.
pub const SUMMARY: &str = "Here is a summary of the conversation to date: ";
pub const OBSERVATION: &str = "Observation: ";

/// What stands before and after a link, and whether it is then an image.
pub const MARKUP: [(&str, &str, bool); 4] = [
    ("![see](", ")", true),
    ("<img src=\"", "\">", true),
    ("[see](", ")", false),
    ("", "", false),
];

impl Sort {
    pub fn of_kind(kind: &str) -> impl Iterator<Item = &'static Self> {
        SORTS.into_iter().filter(move |it| it.kind == Some(kind))
    }

    /// A spelling as it stands in JSON.
    pub fn value(&self, spelling: &str) -> Value {
        match self.kind {
            Some("number") => serde_json::from_str(spelling).unwrap(),
            _ => spelling.into(),
        }
    }
}

/// What `text` means as a value of `kind`, unless the kind refuses it.
pub fn meaning(kind: &str, text: &str) -> Option<&'static str> {
    match (kind, text) {
        ("email", "oak+news@club.example") => Some("oak+news@club.example"),
        ("date", "January 11th") => Some("--01-11"),
        _ => Sort::of_kind(kind)
            .flat_map(|sort| sort.things)
            .find(|thing| thing.contains(text) && thing.split('|').any(|it| it == text))
            .and_then(|thing| thing.split('|').next()),
    }
}

/// A phrase without its markup, and whether that made it an image.
pub fn unmarked(phrase: &str) -> (&str, bool) {
    let strip = |(before, after, is_image): (&str, &str, bool)| {
        Some((phrase.strip_prefix(before)?.strip_suffix(after)?, is_image))
    };
    MARKUP.into_iter().find_map(strip).unwrap()
}
