//! What the guard prepares once for a model.

use coda_chat::{
    Chat,
    syntax::{Stream, Syntax},
};
use coda_step::TokenId;

use crate::trie::Trie;

/// A model's tokens, indexed by their bytes, with its call syntax. Build it once and share it.
pub struct Lexicon {
    chat: Chat,
    syntax: Syntax,
    stop_tokens: Vec<TokenId>,
    pub(crate) index: Trie<TokenId>,
}

impl Lexicon {
    /// Indexes `chat`'s vocabulary. `stop_tokens` are those that end a reply.
    pub fn new(chat: Chat, stop_tokens: &[TokenId]) -> Self {
        let vocabulary = chat.vocabulary();
        let stream = Stream {
            vocabulary,
            stop_tokens,
        };
        let tokens = (0..).take(vocabulary.len());
        let spelt = tokens.map(|token| (stream.bytes(&[token]).into_boxed_slice(), token));
        Self {
            index: Trie::new(spelt.filter(|(bytes, _)| !bytes.is_empty())),
            syntax: Syntax::new(chat.dialect(), vocabulary),
            stop_tokens: stop_tokens.into(),
            chat,
        }
    }

    /// The tokenizer and template.
    pub fn chat(&self) -> &Chat {
        &self.chat
    }

    /// The call syntax.
    pub fn syntax(&self) -> &Syntax {
        &self.syntax
    }

    /// Tokens as stream bytes.
    pub fn stream(&self) -> Stream<'_> {
        Stream {
            vocabulary: self.chat.vocabulary(),
            stop_tokens: &self.stop_tokens,
        }
    }
}
