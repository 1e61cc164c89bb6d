//! What can go wrong between a conversation and its tokens.

/// Why a checkpoint's chat files cannot be used, or a conversation cannot be encoded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChatError {
    /// The tokenizer does not load.
    #[error("tokenizer.json is not a usable tokenizer: {0}")]
    Tokenizer(Box<dyn std::error::Error + Send + Sync>),
    /// The tokenizer's settings do not parse.
    #[error("tokenizer_config.json is not valid: {0}")]
    Config(serde_json::Error),
    /// There is no template.
    #[error(
        "the checkpoint has no chat template, in chat_template.jinja or tokenizer_config.json; \
         is it a base model rather than an instruction-tuned one?"
    )]
    NoTemplate,
    /// The template is not text.
    #[error("chat_template.jinja is not UTF-8: {0}")]
    TemplateEncoding(std::str::Utf8Error),
    /// The template does not parse.
    #[error("the chat template is not valid: {0}")]
    Template(minijinja::Error),
    /// The template refused the conversation, or failed on it.
    #[error("the chat template cannot render this conversation: {0}")]
    Render(minijinja::Error),
    /// The conversation could not fit however it were encoded.
    #[error("the prompt needs more than the model's context of {0} positions")]
    TooLong(usize),
    /// The tokenizer failed on the conversation.
    #[error("the tokenizer cannot encode this conversation: {0}")]
    Encode(Box<dyn std::error::Error + Send + Sync>),
    /// The model writes calls in a way that cannot be guarded.
    #[error(
        "this model writes calls in {0}, which is not supported; Gemma 4's <|tool_call> and JSON \
         inside <tool_call> are"
    )]
    UnknownCallSyntax(&'static str),
}
