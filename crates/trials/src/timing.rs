//! The guard's own time for a call, apart from the model's and the sampler's.

use std::{cell::Cell, rc::Rc, time::Duration, time::Instant};

use coda_agent::{Agent, Local, Mode, Request, Rules, Unobserved};
use coda_conversation::{Message, Reply, Tool, ToolCall};
use coda_engine::scripted::{Pass, Sampler, Scripted};
use coda_policy::{Judge, Policy};
use coda_step::{Commit, DecodeError, Decoded, Decoder, Sampling, Steer, Step, StepHook, TokenId};
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Failure, Rows, Stage, mind::CERTAIN};

const CANVAS: usize = 256;
const STEPS: usize = 12;

/// A request, and the call that a denoiser converges on.
#[derive(Debug, Deserialize)]
pub struct Case {
    policy: Value,
    tools: Vec<Tool>,
    messages: Vec<Message>,
    pub(crate) call: ToolCall,
}

impl Case {
    pub(crate) fn request(&self) -> Request {
        Request {
            messages: self.messages.clone(),
            tools: self.tools.clone(),
            ..Request::default()
        }
    }

    pub(crate) fn rules(&self) -> Result<Rules, Failure> {
        Ok(Rules {
            policies: vec![Policy::from_json(&self.policy)?],
            ..Rules::default()
        })
    }
}

/// Medians, in microseconds.
#[derive(Debug, Serialize)]
pub struct Timing {
    /// Reading the policy and the conversation, and compiling what the call needs.
    pub prepare: f64,
    /// Every steer and the commit of one generation.
    pub guard: f64,
    /// Whether a call was released.
    pub released: bool,
}

/// Times `case` on a canvas whose positions settle one by one, in a new order in each round.
pub fn run(stage: &Stage, case: &Case, rounds: u64) -> Result<Timing, Failure> {
    let mut request = case.request();
    let reply = Reply {
        calls: vec![case.call.clone()],
        ..Reply::default()
    };
    let tokens = stage.tokens(&stage.calls(&reply.calls));
    let (mut prepare, mut guard, mut released) = (Vec::new(), Vec::new(), false);
    for seed in 0..rounds {
        let start = Instant::now();
        let rules = case.rules()?;
        let judge = Judge::new(rules.context(&request))?;
        // What is compiled lazily belongs to preparing too.
        std::hint::black_box(judge.check(&reply));
        prepare.push(start.elapsed());

        let sampler = Sampler::Uniform {
            canvas: CANVAS,
            steps: STEPS,
        };
        let script = settling(tokens.clone(), stage, seed);
        let spent = Rc::new(Cell::new(Duration::ZERO));
        let timed = Timed {
            inner: Scripted::new(sampler, stage.size(), vec![stage.stop], script),
            spent: spent.clone(),
        };
        request.sampling.seed = Some(seed);
        let mut backend = Local::with_lexicon(timed, stage.lexicon.clone());
        let turn = Agent::new(Mode::EveryStep).take_turn(
            &mut backend,
            &request,
            &rules,
            &mut Unobserved,
        )?;
        guard.push(spent.get() / turn.attempts as u32);
        released = !turn.reply.calls.is_empty();
    }
    Ok(Timing {
        prepare: median(prepare),
        guard: median(guard),
        released,
    })
}

/// Until its pass comes, a position holds a random token that the model is unsure of.
fn settling(
    mut tokens: Vec<TokenId>,
    stage: &Stage,
    seed: u64,
) -> impl FnMut(&Pass<'_>) -> Rows + use<> {
    let mut rng = StdRng::seed_from_u64(seed);
    let (size, length) = (stage.size() as TokenId, tokens.len());
    tokens.resize(CANVAS, stage.stop);
    // The call is whole from the sixth pass, so that the guard has it to read for half the steps.
    let settles = |position| rng.random_range(0..if position < length { STEPS / 2 } else { STEPS });
    let settles: Vec<usize> = (0..CANVAS).map(settles).collect();
    move |pass| {
        let row = |(&token, &settles)| match pass.pass >= settles {
            true => vec![(token, CERTAIN)],
            false => vec![(rng.random_range(0..size), 10.0), (token, 9.0)],
        };
        tokens.iter().zip(&settles).map(row).collect()
    }
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times
        .get(times.len() / 2)
        .map_or(f64::NAN, |time| time.as_secs_f64() * 1e6)
}

/// A decoder that adds up the time in its hook, or such a hook.
pub(crate) struct Timed<T> {
    pub inner: T,
    pub spent: Rc<Cell<Duration>>,
}

impl<T> Timed<T> {
    fn time<R>(&mut self, work: impl FnOnce(&mut T) -> R) -> R {
        let start = Instant::now();
        let result = work(&mut self.inner);
        self.spent.update(|spent| spent + start.elapsed());
        result
    }
}

impl<D: Decoder> Decoder for Timed<D> {
    fn decode(
        &mut self,
        prompt: &[TokenId],
        sampling: &Sampling,
        hook: &mut dyn StepHook,
    ) -> Result<Decoded, DecodeError> {
        let mut hook = Timed {
            inner: hook,
            spent: self.spent.clone(),
        };
        self.inner.decode(prompt, sampling, &mut hook)
    }

    fn stop_tokens(&self) -> &[TokenId] {
        self.inner.stop_tokens()
    }
}

impl StepHook for Timed<&mut dyn StepHook> {
    fn steer(&mut self, step: &Step<'_>) -> Steer {
        self.time(|hook| hook.steer(step))
    }

    fn commit(&mut self, step: &Step<'_>) -> Commit {
        self.time(|hook| hook.commit(step))
    }
}
