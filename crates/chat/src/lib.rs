//! Tokenizers, chat templates and call syntaxes.
