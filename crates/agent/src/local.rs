//! The backend that decodes here, with the guard inside the loop.

use std::sync::Arc;

use coda_chat::{
    Chat, ChatError,
    syntax::{END, Framing, stream_text},
};
use coda_conversation::ToolChoice;
use coda_steering::{Guard, Lexicon, Mark, Terms};
use coda_step::{Commit, DecodeError, Decoder, Ending, Steer, Step, StepHook, TokenId};

use crate::{Attempt, Backend, BackendError, Cell, Draft, Frame, Observer, Outcome, Usage};

/// A model whose sampler takes a hook: our engine, or an adapter to another.
pub struct Local<D> {
    decoder: D,
    lexicon: Arc<Lexicon>,
}

impl<D: Decoder> Local<D> {
    /// Pairs a model with its tokenizer and template.
    pub fn new(decoder: D, chat: Chat) -> Self {
        let lexicon = Lexicon::new(chat, decoder.stop_tokens());
        Self::with_lexicon(decoder, lexicon.into())
    }

    /// The same, with a lexicon that has been built already.
    pub fn with_lexicon(decoder: D, lexicon: Arc<Lexicon>) -> Self {
        Self { decoder, lexicon }
    }

    /// Its tokenizer, template and call syntax.
    pub fn lexicon(&self) -> &Arc<Lexicon> {
        &self.lexicon
    }
}

impl<D: Decoder> Backend for Local<D> {
    fn draft(
        &mut self,
        attempt: &Attempt<'_>,
        observer: &mut dyn Observer,
    ) -> Result<Draft, BackendError> {
        let (request, lexicon) = (attempt.request, &*self.lexicon);
        let may_call = !request.tools.is_empty() && request.tool_choice != ToolChoice::None;
        let tools = if may_call { &request.tools[..] } else { &[] };
        let prompt = lexicon
            .chat()
            .prompt(attempt.messages, tools, request.thinking)
            .map_err(|error| match error {
                ChatError::TooLong(_) => BackendError::ContextLength(error.to_string()),
                _ => BackendError::BadRequest(error.to_string()),
            })?;
        let response_format = request.response_format.as_ref();
        let terms = Terms {
            tools,
            tool_choice: &request.tool_choice,
            response_format: response_format.filter(|_| !request.needs_call()),
            framing: Framing {
                in_thought: prompt.in_thought,
                json_answer: response_format.is_some() && !request.needs_call(),
                single_call: request.wants_one_call(),
            },
        };
        // With no policy to enforce, the model is left alone unless the request itself has terms.
        let has_terms = response_format.is_some() || request.tool_choice != ToolChoice::Auto;
        let mut hook = Watched {
            guard: (has_terms || attempt.enforcement.is_some())
                .then(|| Guard::new(lexicon, terms, attempt.enforcement)),
            lexicon,
            terms,
            stops: &request.stop,
            observer,
            attempt: attempt.number,
            passes: 0,
            is_mid_block: false,
        };
        let decoded = self
            .decoder
            .decode(&prompt.tokens, attempt.sampling, &mut hook);
        let decoded = decoded.map_err(|error| match error {
            DecodeError::ContextLength { .. } => BackendError::ContextLength(error.to_string()),
            DecodeError::Sampling => BackendError::BadRequest(error.to_string()),
            _ => BackendError::Failed(error.into()),
        })?;

        let (outcome, changes) = match hook.guard.map(Guard::finish).transpose() {
            Err(withholding) => (Outcome::Withheld(*withholding), None),
            Ok(changes) => {
                let stream = lexicon.stream().bytes(&decoded.tokens);
                let reading = lexicon.syntax().read(&stream, terms.framing);
                let reply = reading
                    .reply(&stream)
                    .filter(|_| decoded.ending != Ending::Halt);
                (reply.map_or(Outcome::Malformed, Outcome::Reply), changes)
            }
        };
        let (interventions, corrected) = changes.unwrap_or_default();
        Ok(Draft {
            outcome,
            cut_short: decoded.ending == Ending::Length,
            steered: true,
            interventions,
            corrected,
            usage: Usage {
                prompt_tokens: prompt.tokens.len(),
                cached_tokens: decoded.cached_tokens,
                completion_tokens: decoded.tokens.len(),
                passes: decoded.passes,
            },
        })
    }
}

/// The guard, with an observer looking on.
struct Watched<'a, 'o> {
    guard: Option<Guard<'a>>,
    lexicon: &'a Lexicon,
    terms: Terms<'a>,
    stops: &'a [String],
    observer: &'o mut dyn Observer,
    attempt: usize,
    passes: usize,
    is_mid_block: bool,
}

impl StepHook for Watched<'_, '_> {
    fn steer(&mut self, step: &Step<'_>) -> Steer {
        self.passes += 1;
        self.is_mid_block = true;
        let guard = self.guard.as_mut();
        let mut steer = guard.map(|guard| guard.steer(step)).unwrap_or_default();
        if self.observer.wants_frames() {
            let mut tokens = step.tokens.to_vec();
            for row in &steer.rows {
                tokens[row.position] = row.weights[0].0;
            }
            let mut frame = self.frame(step, step.committed.len(), &tokens);
            for (position, cell) in frame.cells.iter_mut().enumerate() {
                cell.reopened = steer.reopen.contains(&position);
                if tokens[position] == step.tokens[position] && cell.rule.is_none() {
                    let log_probs = step
                        .proposal
                        .log_probs(position, &tokens[position..=position]);
                    cell.confidence = log_probs[0].exp();
                }
            }
            frame.halted = steer.halt;
            self.observer.frame(frame);
        }
        steer.halt |= self.is_cancelled();
        steer
    }

    fn commit(&mut self, step: &Step<'_>) -> Commit {
        self.passes += usize::from(!std::mem::take(&mut self.is_mid_block));
        let guard = self.guard.as_mut();
        let mut commit = guard.map_or(Commit::Accept, |guard| guard.commit(step));
        if commit == Commit::Accept {
            commit = self.stop_early(step).unwrap_or(commit);
        }
        if self.observer.wants_frames() {
            let mut frame = match &commit {
                Commit::Rewrite { keep, tokens } => self.frame(step, *keep, tokens),
                Commit::Accept => self.frame(step, step.committed.len(), step.tokens),
                Commit::Halt => self.frame(step, 0, &[step.committed, step.tokens].concat()),
            };
            frame.halted = commit == Commit::Halt;
            frame.finished = !frame.halted;
            self.observer.frame(frame);
        }
        match self.is_cancelled() {
            true => Commit::Halt,
            false => commit,
        }
    }

    fn is_cancelled(&self) -> bool {
        self.observer.is_cancelled()
    }
}

impl Watched<'_, '_> {
    /// Ends the reply once its text holds a stop string, or its one call is whole.
    fn stop_early(&self, step: &Step<'_>) -> Option<Commit> {
        let framing = self.terms.framing;
        if self.stops.is_empty() && !framing.single_call {
            return None;
        }
        let stream = self.lexicon.stream();
        let bytes = stream.bytes(&[step.committed, step.tokens].concat());
        let reading = self.lexicon.syntax().read(&bytes, framing);
        let reply = reading.reply(&bytes).filter(|_| !bytes.contains(&END))?;
        let has_stop = |stop: &String| !stop.is_empty() && reply.content.contains(stop);
        let is_done =
            self.stops.iter().any(has_stop) || framing.single_call && !reply.calls.is_empty();
        Some(Commit::Rewrite {
            keep: step.committed.len(),
            tokens: [step.tokens, &stream.tokens(&[END]).filter(|_| is_done)?].concat(),
        })
    }

    fn frame(&self, step: &Step<'_>, offset: usize, tokens: &[TokenId]) -> Frame {
        let stream = self.lexicon.stream();
        let marks: &[Mark] = self.guard.as_ref().map_or(&[], Guard::marks);
        let cells = (offset..)
            .zip(self.through_stop(tokens))
            .map(|(index, &token)| Cell {
                text: stream_text(stream.vocabulary.bytes(token)),
                confidence: 1.0,
                rule: marks
                    .iter()
                    .find(|m| m.cells.contains(&index))
                    .map(|m| m.rule.clone()),
                reopened: false,
            });
        let proposed = (!marks.is_empty()).then(|| {
            let rewound = step.committed.get(offset..).unwrap_or_default();
            let tokens = rewound.iter().chain(self.through_stop(step.tokens));
            let bytes = tokens.flat_map(|&token| stream.vocabulary.bytes(token));
            stream_text(&bytes.copied().collect::<Vec<_>>())
        });
        Frame {
            attempt: self.attempt,
            pass: self.passes,
            offset,
            cells: cells.collect(),
            finished: false,
            halted: false,
            proposed,
        }
    }

    fn through_stop<'t>(&self, tokens: &'t [TokenId]) -> &'t [TokenId] {
        let stops = self.lexicon.stream().stop_tokens;
        let end = tokens.iter().position(|token| stops.contains(token));
        &tokens[..end.map_or(tokens.len(), |end| end + 1)]
    }
}
