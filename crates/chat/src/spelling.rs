//! The bytes behind a token's name.

use rustc_hash::FxHashMap;
use serde_json::Value;

/// How a tokenizer names the text of its tokens.
#[derive(Default)]
pub(crate) struct Spelling {
    /// Byte-level BPE's printable stand-in for each byte.
    byte_level: Option<FxHashMap<char, u8>>,
    /// `<0x0A>` is one byte.
    byte_fallback: bool,
    /// Such as U+2581 for a space.
    replacements: Vec<(String, String)>,
}

impl Spelling {
    /// Reads a tokenizer's decoder, and its pre-tokenizer since some have no decoder.
    pub fn new(stages: &[&Value]) -> Self {
        let mut spelling = Self::default();
        stages.iter().for_each(|stage| spelling.read(stage));
        spelling
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        if let Some(byte) = fallback_byte(name).filter(|_| self.byte_fallback) {
            return vec![byte];
        }
        let text = self.replaced(name);
        let unmap =
            |table: &FxHashMap<_, _>| text.chars().map(|c| table.get(&c).copied()).collect();
        let unmapped = self.byte_level.as_ref().and_then(unmap);
        unmapped.unwrap_or_else(|| text.into_bytes())
    }

    /// The text of an added token, whose name is never byte-level.
    pub fn replaced(&self, name: &str) -> String {
        let replace = |text: String, (from, to): &(String, String)| text.replace(from, to);
        self.replacements.iter().fold(name.into(), replace)
    }

    fn read(&mut self, stage: &Value) {
        let mut replace = |from: &Value, to: Option<&str>| {
            let pair = from.as_str().zip(to);
            self.replacements
                .extend(pair.map(|(from, to)| (from.into(), to.into())));
        };
        match stage["type"].as_str() {
            Some("Metaspace") => replace(&stage["replacement"], Some(" ")),
            Some("BPEDecoder") => replace(&stage["suffix"], Some(" ")),
            Some("WordPiece") => replace(&stage["prefix"], Some("")),
            Some("Replace") => replace(&stage["pattern"]["String"], stage["content"].as_str()),
            Some("ByteLevel") => self.byte_level = Some(byte_level_table()),
            Some("ByteFallback") => self.byte_fallback = true,
            _ => ["decoders", "pretokenizers"]
                .iter()
                .filter_map(|key| stage[key].as_array())
                .flatten()
                .for_each(|inner| self.read(inner)),
        }
    }
}

fn fallback_byte(name: &str) -> Option<u8> {
    let digits = name.strip_prefix("<0x")?.strip_suffix('>')?;
    u8::from_str_radix(digits, 16).ok()
}

/// A printable Latin-1 byte stands for itself; the others take U+0100 onwards, in order.
fn byte_level_table() -> FxHashMap<char, u8> {
    let printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff);
    let (kept, moved): (Vec<u8>, Vec<u8>) = (0..=u8::MAX).partition(printable);
    let kept = kept.into_iter().map(|byte| (char::from(byte), byte));
    kept.chain(('\u{100}'..).zip(moved)).collect()
}
