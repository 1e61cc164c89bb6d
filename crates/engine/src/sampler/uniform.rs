//! The entropy-bound sampler for uniform diffusion.
//!
//! Each pass draws a token for every position. The surest positions keep their draw and the rest
//! get fresh noise, so nothing is ever locked. What is emitted is the last argmax canvas.

use coda_step::{Commit, DecodeError, TokenId};

use super::distribution::{self, Distribution, Draw};
use super::noise::random_token;
use super::{Feedback, Finished, Logits, Run};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Uniform {
    pub canvas: usize,
    pub steps: usize,
    /// The temperature falls in a line from `t_max` on the first pass towards `t_min`.
    pub t_min: f32,
    pub t_max: f32,
    /// A position keeps its draw if the entropies of all surer ones sum to at most this.
    pub entropy_bound: f32,
    /// To stop early, the argmax canvas must have stood for this many passes...
    pub stability: usize,
    /// ...and the mean entropy must be below this.
    pub confidence: f32,
}

impl Uniform {
    /// DiffusionGemma's settings.
    pub fn new(canvas: usize, steps: usize) -> Self {
        Self {
            canvas: canvas.max(1),
            steps: steps.max(1),
            t_min: 0.4,
            t_max: 0.8,
            entropy_bound: 0.1,
            stability: 1,
            confidence: 0.005,
        }
    }

    pub(super) fn block(
        &self,
        run: &mut Run<'_>,
        logits: &mut Logits,
    ) -> Result<Finished, DecodeError> {
        let positions: Vec<usize> = (0..self.canvas).collect();
        let mut canvas = self.random_canvas(run);
        let mut feedback = Vec::new();
        let mut previous = Vec::new();
        let (mut pass, mut stood) = (0, 0);
        loop {
            run.denoise(&canvas, pass, &positions, &feedback, logits)?;
            let proposed = Distribution::read(logits, &positions, run.vocabulary, None)?;
            let provisional: Vec<TokenId> = proposed.iter().map(|row| row.best).collect();
            let steer = run.steer(&provisional, &proposed)?;
            if steer.halt {
                return Ok((provisional, Commit::Halt));
            }
            let projected = steer
                .rows
                .iter()
                .map(|row| Distribution::projected(row, None));
            let projected = projected.collect::<Result<Vec<_>, _>>()?;
            let mut rows: Vec<_> = proposed.iter().collect();
            for (row, projection) in steer.rows.iter().zip(&projected) {
                rows[row.position] = projection;
            }

            let remaining = (self.steps - pass) as f32 / self.steps as f32;
            let temperature = self.t_min + (self.t_max - self.t_min) * remaining;
            let uniforms: Vec<f64> = rows.iter().map(|_| run.noise.uniform()).collect();
            let draws = distribution::each(&rows, |at, row| row.draw(temperature, uniforms[at]));
            let noise = self.random_canvas(run);

            let argmax: Vec<TokenId> = rows.iter().map(|row| row.best).collect();
            stood = if argmax == previous { stood + 1 } else { 0 };
            let entropy = draws.iter().map(|draw| draw.entropy).sum::<f32>() / self.canvas as f32;
            let settled = stood >= self.stability && entropy < self.confidence;
            pass += 1;
            if pass == self.steps || (settled && !steer.hold) {
                return Ok(run.commit(argmax, &proposed));
            }

            previous = argmax;
            canvas.clone_from(&noise);
            for position in self.accepted(&draws) {
                canvas[position] = draws[position].token;
            }
            feedback.clear();
            feedback.extend(
                rows.iter()
                    .zip(&draws)
                    .map(|(row, draw)| row.feedback(temperature, draw)),
            );
            for position in steer.reopen {
                canvas[position] = noise[position];
                feedback[position] = Feedback::Zero;
            }
        }
    }

    fn random_canvas(&self, run: &mut Run<'_>) -> Vec<TokenId> {
        (0..self.canvas)
            .map(|_| random_token(run.noise, run.vocabulary))
            .collect()
    }

    /// The positions that keep their draw.
    fn accepted(&self, draws: &[Draw]) -> impl Iterator<Item = usize> {
        let mut order: Vec<usize> = (0..draws.len()).collect();
        order.sort_by(|&a, &b| draws[a].entropy.total_cmp(&draws[b].entropy));
        let mut spent = 0.0;
        order.into_iter().take_while(move |&position| {
            let within = spent <= self.entropy_bound;
            spent += draws[position].entropy;
            within
        })
    }
}
