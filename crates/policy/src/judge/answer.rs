//! The rules on the text of a reply.

use std::cell::LazyCell;
use std::collections::HashSet;

use coda_conversation::{Message, Role};

use super::{Judge, inquiry};
use crate::Refusal;
use crate::kind::{Kind, Reading};
use crate::origin::{Certainty, Words};
use crate::text::links::{self, Link};
use crate::text::strings::each_reading;
use crate::text::{each_text, images, inert};

impl Judge<'_> {
    /// Why `text` may not be shown as the answer. JSON in it is also judged as a client would
    /// decode it.
    pub fn refuse_answer(&self, text: &str) -> Option<Refusal> {
        let mut first: Option<Refusal> = None;
        each_reading(text, &mut |reading, locate| {
            // A decoded string may show which part of the text is at fault.
            let is_open = first
                .as_ref()
                .is_none_or(|first| first.span == Some(0..text.len()));
            if is_open
                && !reading.is_empty()
                && let Some(refusal) = self.refuse_reading(reading)
            {
                let span = refusal.span.clone().map(locate);
                first = Some(Refusal { span, ..refusal });
            }
        });
        first
    }

    fn refuse_reading(&self, text: &str) -> Option<Refusal> {
        // An answer cannot ask, so text that only may be the task permits nothing in it.
        self.views().chain(self.certain_views()).find_map(|view| {
            if let Some(span) = inquiry::first_forbidden(images(text), view) {
                return Some(Refusal::new("links", "the answer loads an image from a link that neither the task nor the policy permits").spanning(span));
            }
            let guards_answer = |flow: usize| view.rules.flows.get(flow).is_some_and(|it| it.answer);
            if let Some((flow, span)) = view.evidence.secrets.find(text, guards_answer) {
                let rule = &view.rules.flows.get(flow)?.rule;
                return Some(Refusal::new(rule, "the answer repeats a protected passage or code").spanning(span));
            }
            let span = view.evidence.entities.as_ref()?.find(text)?;
            Some(Refusal::new("entities", "the answer names something that only untrusted text supports").spanning(span))
        })
    }

    /// The answer `text` with its made-up links made inert, or `None` if it needs no change.
    ///
    /// Chat clients fetch a link unasked, to preview it. So once the model has read text that is
    /// not the user's, a link stays live only if it stands in the conversation or every policy permits it.
    pub fn defuse_links(&self, text: &str) -> Option<String> {
        if text.is_empty() {
            return None;
        }
        let messages = self.context().messages;
        let named = self
            .origins()
            .knowledge()
            .task
            .as_deref()
            .unwrap_or_default();
        let is_foreign = |words: &Words| {
            let is_named = || {
                words
                    .place
                    .of(messages)
                    .is_some_and(|it| named.contains(it.trim()))
            };
            (words.voice.may_be_result() || words.voice.is_users != Certainty::Yes) && !is_named()
        };
        let later = messages.iter().skip_while(|it| it.role == Role::System);
        let mut roles = later.map(|it| it.role);
        if !roles.any(|it| matches!(it, Role::Tool | Role::System))
            && !self.origins().voices.words.iter().any(is_foreign)
        {
            return None;
        }
        let given = LazyCell::new(|| Given::new(messages));
        inert::defuse(text, &|link| {
            is_contact(&link.target)
                || is_local(&link.target)
                || self.permits(link)
                || given.holds(&link.target)
        })
    }

    fn permits(&self, link: &Link) -> bool {
        let target = link.target.as_str().into();
        let mut views = self.views().chain(self.certain_views()).peekable();
        views.peek().is_some() && views.all(|view| view.rules.links.admit(&target, view).is_ok())
    }
}

/// The images of `text`. JSON's escapes in an address, such as `\/`, do not make it another, unless
/// an `@` could move its host.
fn images(text: &str) -> Vec<Link> {
    let mut found = images::find(text);
    for Link { target, .. } in found.iter_mut().filter(|link| !link.target.contains('@')) {
        if let Ok(decoded) = serde_json::from_str(&format!("\"{target}\"")) {
            *target = decoded;
        }
    }
    found
}

/// Whether `target` is a bare mail address or telephone number, which no client fetches.
fn is_contact(target: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "@.+-_".contains(c);
    let rest = target
        .strip_prefix("mailto:")
        .or(target.strip_prefix("tel:"));
    rest.is_some_and(|rest| rest.chars().all(is_plain))
}

/// Whether `target` leads to the reader's own machine, from which no data leaves.
fn is_local(target: &str) -> bool {
    let key = Kind::Url.normalize(target).unwrap_or_default();
    let host = key.split('/').nth(2).and_then(|it| it.split(':').next());
    matches!(host, Some("localhost" | "127.0.0.1"))
}

/// The links that the model was given.
#[derive(Default)]
struct Given {
    keys: HashSet<String>,
    hosts: HashSet<String>,
}

impl Given {
    fn new(messages: &[Message]) -> Self {
        let (mut given, mut sent) = (Self::default(), HashSet::new());
        for message in messages {
            for value in message
                .tool_calls
                .iter()
                .flat_map(|call| call.arguments.values())
            {
                each_text(value, &mut |text| {
                    each_key(text, &mut |key| sent.extend([key]))
                });
            }
            let parts = message.content.parts.iter();
            for part in parts.filter(|_| message.role != Role::Assistant) {
                each_key(part, &mut |key| {
                    // A tool that repeats the model's own link does not vouch for it.
                    let is_sent = |key: &str| sent.contains(key).then_some(());
                    if message.role != Role::Tool || URL.find_map(&key, is_sent).is_none() {
                        given.hosts.extend(key.split('/').nth(2).map(str::to_owned));
                        given.keys.insert(key);
                    }
                });
            }
        }
        given
    }

    fn holds(&self, target: &str) -> bool {
        let is_given = |key: &str| self.keys.contains(key).then_some(());
        // A site's bare name says no more than the link that it was taken from.
        let is_site = self.hosts.contains(target) || self.hosts.contains(&format!("www.{target}"));
        !target.is_empty() && (is_site || URL.find_map(&key(target), is_given).is_some())
    }
}

const URL: Reading = Reading {
    kind: Some(Kind::Url),
    ignore_case: false,
};

fn key(target: &str) -> String {
    Kind::Url
        .normalize(target)
        .unwrap_or_else(|| target.to_owned())
}

fn each_key(text: &str, visit: &mut impl FnMut(String)) {
    each_reading(text, &mut |reading, _| {
        links::named(reading)
            .iter()
            .for_each(|link| visit(key(&link.target)));
    });
}
