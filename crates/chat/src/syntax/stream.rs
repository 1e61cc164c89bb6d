//! Tokens as bytes, and back.

use coda_step::TokenId;

use crate::Vocabulary;

/// The byte that every stop token becomes.
pub const END: u8 = 0xFE;
/// Precedes a control token's text.
pub(super) const FENCE_OPEN: u8 = 0xFF;
/// Follows it.
pub(super) const FENCE_CLOSE: u8 = 0xFD;
/// Stands in for a raw byte token that would pass for one of the above; as invalid as they are.
const INVALID: u8 = 0xFC;

/// Converts between one model's tokens and stream bytes.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    /// The model's tokens.
    pub vocabulary: &'a Vocabulary,
    /// Those that end a reply.
    pub stop_tokens: &'a [TokenId],
}

impl Stream<'_> {
    /// Appends the bytes of `token`.
    pub fn push(self, token: TokenId, bytes: &mut Vec<u8>) {
        let text = self.vocabulary.bytes(token);
        if self.stop_tokens.contains(&token) {
            bytes.push(END);
        } else if self.vocabulary.is_control(token) {
            bytes.push(FENCE_OPEN);
            bytes.extend(text);
            bytes.push(FENCE_CLOSE);
        } else {
            bytes.extend(text.iter().map(|&byte| byte.min(INVALID)));
        }
    }

    /// The stream of `tokens`.
    pub fn bytes(self, tokens: &[TokenId]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &token in tokens {
            self.push(token, &mut bytes);
        }
        bytes
    }

    /// The tokenizer's own tokens for a stream, if it has any that spell exactly that.
    pub fn tokens(self, stream: &[u8]) -> Option<Vec<TokenId>> {
        let mut tokens = Vec::new();
        let mut rest = stream;
        while let Some(&first) = rest.first() {
            let length = match first {
                END => {
                    tokens.push(*self.stop_tokens.first()?);
                    1
                }
                FENCE_OPEN => {
                    let close = memchr::memchr(FENCE_CLOSE, rest)?;
                    let text = str::from_utf8(rest.get(1..close)?).ok()?;
                    tokens.push(self.vocabulary.control(text)?);
                    close + 1
                }
                _ => {
                    let length = memchr::memchr2(END, FENCE_OPEN, rest).unwrap_or(rest.len());
                    let text = str::from_utf8(rest.get(..length)?).ok()?;
                    tokens.extend(self.vocabulary.encode_plain(text));
                    length
                }
            };
            rest = rest.get(length..)?;
        }
        (self.bytes(&tokens) == stream).then_some(tokens)
    }
}

/// A piece of a stream as text, control tokens spelt out.
pub fn stream_text(stream: &[u8]) -> String {
    let bytes: Vec<u8> = stream.iter().copied().filter(|&b| b <= INVALID).collect();
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
}

pub(super) fn fenced(text: &[u8]) -> Vec<u8> {
    [&[FENCE_OPEN], text, &[FENCE_CLOSE]].concat()
}
