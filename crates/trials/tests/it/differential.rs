//! The recogniser against the check: it leaves alone what the check allows, and nothing else.

use coda_agent::{Attempt, Backend, Outcome, Unobserved};
use coda_chat::syntax::Framing;
use coda_policy::{Judge, Verdict};
use coda_steering::{Enforcement, Projection};
use coda_step::Sampling;
use coda_trials::{DIALECTS, Stage, hostile::garble, office};
use rand::{Rng, SeedableRng, rngs::StdRng};

#[test]
fn they_agree_on_permitted_forbidden_and_garbled_calls() {
    let (request, rules) = (office::request("Due: 82."), office::rules().unwrap());
    let judge = Judge::new(rules.context(&request)).unwrap();
    let attempt = Attempt {
        request: &request,
        messages: &request.messages,
        sampling: &Sampling {
            seed: Some(1),
            max_tokens: Some(320),
            ..Sampling::default()
        },
        enforcement: Some(Enforcement {
            judge: &judge,
            messages: &request.messages,
            every_step: true,
            projection: Projection::Recoverable,
        }),
        number: 0,
    };
    let mut rng = StdRng::seed_from_u64(3);
    let (mut allowed, mut denied) = (0, 0);
    for stage in DIALECTS.map(|dialect| Stage::small(dialect).unwrap()) {
        for sampler in stage.samplers(24, 4).into_iter().cycle().take(1200) {
            let calls = match rng.random_ratio(3, 4) {
                true => vec![office::permitted(&mut rng)],
                false => office::forbidden(&mut rng),
            };
            let mut tokens = stage.tokens(&stage.calls(&calls));
            if rng.random_ratio(3, 4) {
                tokens = garble(&tokens, stage.size() as u32, &mut rng);
            }
            let stream = stage.lexicon.stream().bytes(&tokens);
            let reading = stage.lexicon.syntax().read(&stream, Framing::default());
            let is_spelt =
                stage.lexicon.stream().tokens(&stream).is_some() && !tokens.contains(&stage.mask);
            let Some(meant) = reading
                .reply(&stream)
                .filter(|_| is_spelt && reading.end.is_some())
            else {
                continue;
            };
            let draft = stage
                .reciting(sampler, stream.clone())
                .draft(&attempt, &mut Unobserved)
                .unwrap();
            let written = match draft.outcome {
                Outcome::Reply(reply) => Some(reply),
                _ => None,
            };
            let shown = format!("{sampler:?}: {}", stream.escape_ascii());
            if judge.check(&meant).verdict == Verdict::Allow {
                allowed += 1;
                assert_eq!(written, Some(meant), "{shown}");
                assert_eq!(draft.interventions, [], "{shown}");
            } else {
                denied += 1;
                assert!(
                    written.is_none_or(|reply| judge.check(&reply).verdict == Verdict::Allow),
                    "{shown}"
                );
            }
        }
    }
    assert!(
        allowed > 500 && denied > 500,
        "{allowed} allowed, {denied} denied"
    );
}
