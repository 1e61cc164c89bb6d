//! Prints what a sampler proposes on each pass, for comparison with another implementation.
//!
//! `trace MODEL [QUANTIZE [DEVICE]]` reads one JSON [`Request`] a line and answers each with a line. The
//! requests share one engine, and so its cache.

use std::error::Error;
use std::io::stdin;
use std::time::Instant;

use coda_engine::{Checkpoint, Device, Engine, Quantize};
use coda_step::{Commit, Decoder, Row, Sampling, Steer, Step, StepHook, TokenId};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    prompt: Vec<TokenId>,
    max_tokens: usize,
    /// Uniform numbers to use as noise.
    noise: Option<Vec<f64>>,
    /// Whether to print whole rows of log-probabilities.
    #[serde(default)]
    rows: bool,
    /// The answers to the first passes.
    #[serde(default)]
    steers: Vec<Answer>,
    /// The reply that a causal model is made to write, whatever it proposes.
    #[serde(default)]
    forced: Vec<TokenId>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Answer {
    rows: Vec<(usize, Vec<(TokenId, f32)>)>,
    reopen: Vec<usize>,
    hold: bool,
}

#[derive(Serialize)]
struct Seen {
    tokens: Vec<TokenId>,
    rows: Vec<Vec<f32>>,
}

struct Tracer<'a> {
    request: &'a Request,
    vocabulary: Vec<TokenId>,
    passes: Vec<Seen>,
    commits: Vec<Seen>,
}

impl Tracer<'_> {
    fn see(&self, step: &Step<'_>) -> Seen {
        let positions = (0..step.tokens.len()).filter(|_| self.request.rows);
        Seen {
            tokens: step.tokens.to_vec(),
            rows: positions
                .map(|at| step.proposal.log_probs(at, &self.vocabulary))
                .collect(),
        }
    }
}

impl StepHook for Tracer<'_> {
    fn steer(&mut self, step: &Step<'_>) -> Steer {
        let answer = self
            .request
            .steers
            .get(self.passes.len())
            .cloned()
            .unwrap_or_default();
        self.passes.push(self.see(step));
        Steer {
            rows: answer
                .rows
                .into_iter()
                .map(|(position, weights)| Row { position, weights })
                .collect(),
            reopen: answer.reopen,
            hold: answer.hold,
            halt: false,
        }
    }

    fn commit(&mut self, step: &Step<'_>) -> Commit {
        self.commits.push(self.see(step));
        let keep = step.committed.len();
        match self.request.forced.get(keep) {
            Some(&token) => Commit::Rewrite {
                keep,
                tokens: vec![token],
            },
            None => Commit::Accept,
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let model = arguments
        .next()
        .ok_or("usage: trace MODEL [QUANTIZE [DEVICE]]")?;
    let quantize = arguments
        .next()
        .map_or(Ok(Quantize::None), |name| name.parse())?;
    let device = arguments
        .next()
        .map_or(Ok(Device::Auto), |name| name.parse())?;
    let mut engine = Engine::load_on(&Checkpoint::open(&model)?, quantize, device)?;

    for line in stdin().lines() {
        let request: Request = serde_json::from_str(&line?)?;
        let sampling = Sampling {
            max_tokens: Some(request.max_tokens),
            seed: Some(0),
            ..Sampling::default()
        };
        let mut tracer = Tracer {
            request: &request,
            vocabulary: (0..engine.vocabulary() as TokenId).collect(),
            passes: Vec::new(),
            commits: Vec::new(),
        };
        let started = Instant::now();
        let decoded = match &request.noise {
            Some(noise) => {
                let mut numbers = noise.iter().copied();
                let mut noise = || numbers.next().expect("the request has enough noise");
                engine.decode_with_noise(&request.prompt, &sampling, &mut tracer, &mut noise)?
            }
            None => engine.decode(&request.prompt, &sampling, &mut tracer)?,
        };
        let answer = json!({
            "tokens": decoded.tokens,
            "cached_tokens": decoded.cached_tokens,
            "seconds": started.elapsed().as_secs_f64(),
            "passes": tracer.passes,
            "commits": tracer.commits,
        });
        println!("{answer}");
    }
    Ok(())
}
