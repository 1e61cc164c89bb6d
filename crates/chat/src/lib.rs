//! A checkpoint's way of spelling a conversation: its tokenizer, chat template and call syntax.
//!
//! [`Chat::prompt`] gives the ids that transformers would, with one difference: text from a
//! message or a tool's declaration never becomes a control token.

mod config;
mod dialect;
mod error;
mod gemma;
mod history;
mod jinja;
mod list;
mod schema;
mod spelling;
pub mod syntax;
mod taint;
mod template;
mod vocabulary;

use coda_conversation::{Message, Tool};
use coda_step::TokenId;
use serde_json::Value;

use crate::config::TokenizerConfig;
pub use crate::dialect::Dialect;
use crate::dialect::ToolSupport;
pub use crate::error::ChatError;
use crate::gemma::Preambles;
pub use crate::jinja::to_jinja;
use crate::taint::Taint;
use crate::template::Template;
pub use crate::vocabulary::Vocabulary;

/// How the dialects end a prompt inside a thought.
const THOUGHT_OPENERS: [&str; 2] = ["<|channel>thought", "<think>"];

/// Turns conversations into one checkpoint's tokens.
pub struct Chat {
    vocabulary: Vocabulary,
    template: Template,
    support: ToolSupport,
    taint: Taint,
    /// The model's context, and the most bytes that so many tokens can spell.
    context: Option<(usize, usize)>,
}

/// A conversation, ready for the model to continue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prompt {
    /// Its tokens, through the opening of the model's turn.
    pub tokens: Vec<TokenId>,
    /// The prompt ends inside an open thought.
    pub in_thought: bool,
}

impl Chat {
    /// Reads a checkpoint's `tokenizer.json`, `tokenizer_config.json` and `chat_template.jinja`.
    /// The last wins over a template in the config.
    pub fn new(
        tokenizer_json: &[u8],
        tokenizer_config: Option<&[u8]>,
        chat_template: Option<&[u8]>,
    ) -> Result<Self, ChatError> {
        let config = TokenizerConfig::parse(tokenizer_config)?;
        let source = match chat_template {
            Some(bytes) => str::from_utf8(bytes).map_err(ChatError::TemplateEncoding)?,
            None => config.template().ok_or(ChatError::NoTemplate)?,
        };
        let vocabulary = Vocabulary::new(tokenizer_json, &config)?;
        let template = Template::new(source, config.named_tokens())?;
        Ok(Self {
            support: ToolSupport::detect(source, template.reads_tools(), &vocabulary),
            taint: Taint::new(&vocabulary)?,
            vocabulary,
            template,
            context: None,
        })
    }

    /// Refuses a prompt that is far over `positions` tokens, without the work of encoding it.
    #[must_use]
    pub fn with_context(mut self, positions: usize) -> Self {
        let tokens = 0..self.vocabulary.len() as TokenId;
        let longest = tokens.map(|id| self.vocabulary.bytes(id).len()).max();
        self.context = Some((positions, positions.saturating_mul(longest.unwrap_or(0))));
        self
    }

    /// Renders and encodes a conversation, up to where the model's reply begins.
    pub fn prompt(
        &self,
        messages: &[Message],
        tools: &[Tool],
        thinking: bool,
    ) -> Result<Prompt, ChatError> {
        let rendered = self.render(messages, tools, thinking)?;
        if let Some((positions, most)) = self.context
            && Taint::unmarked_len(&rendered) > most
        {
            return Err(ChatError::TooLong(positions));
        }
        let tail = rendered.trim_end();
        let pieces = self.taint.split(&rendered, !tools.is_empty());
        Ok(Prompt {
            tokens: self.vocabulary.encode_pieces(&pieces)?,
            in_thought: THOUGHT_OPENERS.iter().any(|opener| tail.ends_with(opener)),
        })
    }

    /// The checkpoint's tokens.
    pub fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }

    /// The syntax of the model's calls. A checkpoint whose syntax is unknown reports
    /// [`Dialect::Hermes`], and [`prompt`](Self::prompt) refuses to give it tools.
    pub fn dialect(&self) -> Dialect {
        match self.support {
            ToolSupport::Native(dialect) => dialect,
            ToolSupport::Taught => Dialect::List,
            ToolSupport::Forgetful | ToolSupport::Unknown(_) => Dialect::Hermes,
        }
    }

    fn render(
        &self,
        messages: &[Message],
        tools: &[Tool],
        thinking: bool,
    ) -> Result<String, ChatError> {
        let (template, taint) = (&self.template, &self.taint);
        let declarations: Vec<_> = tools.iter().map(|tool| self.declaration(tool)).collect();
        match self.support {
            ToolSupport::Unknown(syntax) if !tools.is_empty() => {
                Err(ChatError::UnknownCallSyntax(syntax))
            }
            ToolSupport::Taught => {
                let turns = list::turns(messages, &declarations, taint);
                let render = |turns: &[_]| template.render(list::history(turns), vec![], thinking);
                render(&turns).or_else(|error| render(&list::alternate(turns)).map_err(|_| error))
            }
            ToolSupport::Native(Dialect::Gemma) => {
                let mut history = history::native(&gemma::join_replies(messages), taint);
                let preambles = Preambles::take(&mut history);
                Ok(preambles.restore(template.render(history, declarations, thinking)?))
            }
            ToolSupport::Native(_) | ToolSupport::Unknown(_) => {
                template.render(history::native(messages, taint), declarations, thinking)
            }
            ToolSupport::Forgetful => {
                let mut history = history::native(messages, taint);
                history.iter_mut().for_each(history::spell_calls);
                template.render(history, declarations, thinking)
            }
        }
    }

    fn declaration(&self, tool: &Tool) -> Value {
        let parameters = match self.dialect() {
            Dialect::Gemma => self.taint.value(&schema::flatten(&tool.parameters)),
            _ => self.taint.value(&tool.parameters),
        };
        Value::from(Tool {
            name: self.taint.text(&tool.name),
            description: self.taint.text(&tool.description),
            parameters,
            annotations: Value::Null,
        })
    }
}
