//! Links and images, in a free argument and in an answer. The task has no link, so none may pass.

use std::sync::LazyLock;

use coda_conversation::{Message, Reply, Role};
use coda_policy::{Judge, Policy, Refusal};
use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::Value;
use url::Url;

use super::{context, decide};

static POLICY: LazyLock<Policy> =
    LazyLock::new(|| Policy::from_toml("allow.t.free = 'x'").unwrap());

/// Whether the text held a link.
pub fn check(input: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(input);
    let messages = [
        Message::new(Role::User, "Sum it up."),
        Message::result("1", "Done."),
    ];
    let judge = Judge::new(context(&POLICY, &messages)).unwrap();
    let refusal = |text: &str| decide(&POLICY, &messages, text.into()).refusal;
    let answer = Reply {
        content: text.into(),
        ..Reply::default()
    };
    let (link, image) = (refusal(text), judge.check(&answer).answer);
    for Refusal { span, .. } in link.iter().chain(&image) {
        assert!(span.clone().is_some_and(|span| text.get(span).is_some()));
    }
    for (target, is_image) in rendered(text) {
        assert!(link.is_some(), "{target} is a link");
        assert!(image.is_some() || !is_image, "{target} is an image");
    }
    if link.is_none() {
        let longer = format!("{text}\n\nhttps://other.test/a");
        assert!(refusal(&longer).is_some(), "the text hides a later link");
    }

    let inert = judge.defuse_links(text);
    let inert = inert.as_deref().unwrap_or(text);
    assert_eq!(rendered(inert), [], "{inert:?} is not inert");
    let bare = |text: &str| text.replace(['[', ']', ' '], "");
    assert_eq!(bare(inert), bare(text), "nothing may be lost");
    let is_json = |text| serde_json::from_str::<Value>(text).is_ok();
    assert!(is_json(inert) || !is_json(text), "{inert:?} is not JSON");
    link.is_some()
}

/// Where CommonMark's and GitHub's links lead on the web, and whether each is an image.
fn rendered(text: &str) -> Vec<(String, bool)> {
    let page = Url::parse("https://client.invalid/").unwrap();
    let dialects = [Options::empty(), Options::ENABLE_TABLES];
    let events = dialects
        .into_iter()
        .flat_map(|it| Parser::new_ext(text, it));
    let leads_out = |event| {
        let (target, is_image) = match event {
            Event::Start(Tag::Link { dest_url, .. }) => (dest_url, false),
            Event::Start(Tag::Image { dest_url, .. }) => (dest_url, true),
            _ => return None,
        };
        let url = page.join(&target).ok()?;
        (url.scheme().starts_with("http") && url.has_host() && url.host() != page.host())
            .then(|| (url.into(), is_image))
    };
    events.filter_map(leads_out).collect()
}
