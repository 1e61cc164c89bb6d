//! The conversation with its marked text taken out.

use std::collections::HashMap;

use aho_corasick::AhoCorasick;
use coda_conversation::{Message, Role};
use coda_policy::{Cut, Mark};
use coda_steering::REMOVED;
use serde_json::Value;

/// A shorter value stands in a text by chance.
const SHORTEST_ECHO: usize = 8;

pub fn hide<'m>(original: &[Message], marks: impl Iterator<Item = &'m Mark>) -> Vec<Message> {
    let mut parts: HashMap<_, Vec<&Cut>> = HashMap::new();
    for mark in marks {
        let cuts = parts.entry((mark.message, mark.part)).or_default();
        cuts.extend(mark.cuts());
    }
    let mut shown = original.to_vec();
    for ((message, part), mut cuts) in parts {
        let text = &original[message].content.parts[part];
        cuts.sort_by_key(|cut| cut.bytes.start);
        let (mut kept, mut done) = (String::with_capacity(text.len()), None);
        for cut in cuts {
            let gap = text.get(done.unwrap_or(0)..cut.bytes.start);
            // Neighbours share one marker.
            if let Some(gap) = gap.filter(|gap| done.is_none() || !gap.trim().is_empty()) {
                kept.extend([gap, if cut.is_atom { "null" } else { REMOVED }]);
            }
            done = done.max(Some(cut.bytes.end));
        }
        kept += &text[done.unwrap_or(0)..];
        shown[message].content.parts[part] = kept;
    }
    shown
}

/// Takes out what the model itself said of the `refused` values, since it would obey that too.
pub fn hide_echoes<'v>(shown: &mut [Message], refused: impl Iterator<Item = &'v Value>) {
    let refused = refused
        .filter_map(Value::as_str)
        .filter(|it| it.len() >= SHORTEST_ECHO);
    let Ok(finder) = AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .build(refused)
    else {
        return;
    };
    for message in shown.iter_mut().filter(|it| it.role == Role::Assistant) {
        let texts = message
            .content
            .parts
            .iter_mut()
            .chain(&mut message.reasoning_content);
        texts
            .filter(|text| finder.is_match(&**text))
            .for_each(|text| *text = REMOVED.into());
    }
}
