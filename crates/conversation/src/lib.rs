//! Messages, tools and calls, as chat clients send them.
//!
//! Every type here reads and writes the JSON of OpenAI's chat completions.

mod call;
pub mod json;
mod message;
mod tool;

pub use call::ToolCall;
pub use message::{Content, Message, Reply, Role};
pub use tool::{Tool, ToolChoice};
