//! The conversation with its marked text taken out.

use std::collections::HashMap;

use coda_conversation::Message;
use coda_policy::{Cut, Mark};
use coda_steering::REMOVED;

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
