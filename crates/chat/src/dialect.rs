//! Which call syntax a checkpoint uses.

use crate::Vocabulary;

/// A way of writing tool calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Gemma 4's `<|tool_call>call:name{key:<|"|>text<|"|>}<tool_call|>`.
    Gemma,
    /// `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`, once for each call.
    Hermes,
    /// SmolLM2's `<tool_call>[{"name": ..., "arguments": {...}}, ...]</tool_call>`.
    List,
}

/// What a checkpoint's template knows of tools.
#[derive(Clone, Copy)]
pub(crate) enum ToolSupport {
    /// It renders tools, calls and results itself.
    Native(Dialect),
    /// It asks for [`Dialect::Hermes`], but leaves earlier calls out unless they are in the text.
    Forgetful,
    /// It knows nothing of them, so the prompt teaches [`Dialect::List`].
    Taught,
    /// It uses the syntax described, which cannot be parsed.
    Unknown(&'static str),
}

/// Text that gives another syntax away. The first two also use `<tool_call>`.
const OTHER_SYNTAXES: [(&str, &str); 10] = [
    ("<function=", "Qwen3-Coder's <function=...> syntax"),
    ("<arg_key>", "GLM's <arg_key> syntax"),
    ("<function name=", "MiniCPM's <function name=...> syntax"),
    ("[TOOL_CALLS]", "Mistral's [TOOL_CALLS] syntax"),
    ("<|python_tag|>", "Llama 3's <|python_tag|> syntax"),
    ("ipython", "Llama 3's bare JSON syntax"),
    ("<|tool_call_begin|>", "the <|tool_call_begin|> syntax"),
    ("<|tool_call_start|>", "the <|tool_call_start|> syntax"),
    ("<｜tool▁call", "DeepSeek's <｜tool▁call▁begin｜> syntax"),
    ("<|channel|>", "the Harmony syntax"),
];

impl ToolSupport {
    pub fn detect(template: &str, reads_tools: bool, vocabulary: &Vocabulary) -> Self {
        let other = OTHER_SYNTAXES
            .iter()
            .find(|(sign, _)| template.contains(sign));
        let hermes = match template.contains("tool_calls") {
            true => Self::Native(Dialect::Hermes),
            false => Self::Forgetful,
        };
        if template.contains("<|tool_call>") {
            Self::Native(Dialect::Gemma)
        } else if let Some((_, syntax)) = other {
            Self::Unknown(syntax)
        } else if template.contains("<tool_call>") {
            hermes
        } else if vocabulary.control("<|tool_call>").is_some() {
            Self::Native(Dialect::Gemma)
        } else if !reads_tools {
            Self::Taught
        } else if vocabulary.control("<tool_call>").is_some() {
            hermes
        } else {
            Self::Unknown("a syntax of its own template's")
        }
    }
}
