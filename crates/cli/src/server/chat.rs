//! `POST /v1/chat/completions`.

use axum::response::sse::Event;
use coda_agent::Request;
use coda_conversation::Message;
use serde_json::{Value, json};

use super::error::ApiError;
use super::job::{Fields, Job, MAX_MESSAGES, answer_schema, at_least_one, unsupported};
use super::protocol::Protocol;
use super::random_id;
use super::service::Answer;

const UNSUPPORTED: [(&str, &str); 6] = [
    ("functions", "declare them in `tools`"),
    ("function_call", "use `tool_choice`"),
    (
        "web_search_options",
        "a hosted tool would run beyond the check",
    ),
    ("logprobs", "they would show text that was not checked"),
    ("audio", "replies are text"),
    ("mcp_servers", "a hosted tool would run beyond the check"),
];

pub struct ChatCompletions {
    include_usage: bool,
}

impl Protocol for ChatCompletions {
    fn read(mut fields: Fields) -> Result<(Self, Job), ApiError> {
        fields.refuse(&UNSUPPORTED)?;
        if fields.take::<u64>("n")?.is_some_and(|count| count != 1) {
            return Err(unsupported("n", "a reply has one choice"));
        }
        let format = fields.take("response_format")?.unwrap_or_default();
        let mut request = Request {
            messages: at_least_one(fields.list("messages", MAX_MESSAGES)?, "messages")?,
            response_format: answer_schema(&format, "response_format")?,
            ..Request::default()
        };
        let limit = fields.token_limit("max_completion_tokens")?;
        request.sampling.max_tokens = limit.or(fields.token_limit("max_tokens")?);
        let options: Value = fields.take("stream_options")?.unwrap_or_default();
        let include_usage = options["include_usage"] == true;
        let job = Job::read(fields, random_id("chatcmpl-"), request)?;
        Ok((Self { include_usage }, job))
    }

    fn body(&self, answer: &Answer) -> Value {
        let mut body = envelope(answer, "chat.completion");
        body["choices"] = json!([{
            "index": 0,
            "message": Message::from(answer.turn.reply.clone()),
            "logprobs": null,
            "finish_reason": answer.turn.finish,
        }]);
        if answer.is_refusal {
            body["choices"][0]["message"]["refusal"] = json!(answer.turn.reply.content);
        }
        body["usage"] = usage(answer);
        body["coda"] = answer.report.clone();
        body
    }

    fn events(&self, answer: &Answer) -> Vec<Event> {
        let reply = &answer.turn.reply;
        let opening = reply.calls.is_empty().then_some("");
        let mut deltas = vec![json!({"role": "assistant", "content": opening})];
        let texts = [
            ("reasoning_content", &reply.reasoning),
            ("content", &reply.content),
        ];
        let texts = texts.into_iter().filter(|(_, text)| !text.is_empty());
        deltas.extend(texts.map(|(name, text)| json!({name: text})));
        deltas.extend(answer.is_refusal.then(|| json!({"refusal": reply.content})));
        deltas.extend(reply.calls.iter().enumerate().map(|(index, call)| {
            let mut call = json!(call);
            call["index"] = index.into();
            json!({"tool_calls": [call]})
        }));

        let chunk = |choices| {
            let mut chunk = envelope(answer, "chat.completion.chunk");
            chunk["choices"] = choices;
            chunk
        };
        let step = |delta, finish| {
            chunk(json!([{"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish}]))
        };
        let mut chunks: Vec<_> = deltas.into_iter().map(|delta| step(delta, None)).collect();
        let mut last = step(json!({}), Some(answer.turn.finish));
        last["coda"] = answer.report.clone();
        chunks.push(last);
        if self.include_usage {
            let mut counts = chunk(json!([]));
            counts["usage"] = usage(answer);
            chunks.push(counts);
        }
        let lines = chunks.iter().map(Value::to_string).chain(["[DONE]".into()]);
        lines.map(|line| Event::default().data(line)).collect()
    }

    fn error_event(error: &ApiError) -> Event {
        Event::default().data(error.body().to_string())
    }
}

fn envelope(answer: &Answer, object: &str) -> Value {
    json!({"id": answer.id, "object": object, "created": answer.created, "model": answer.model})
}

fn usage(answer: &Answer) -> Value {
    let usage = answer.turn.usage;
    json!({
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    })
}
