//! Runs one measurement and prints it. It fails if anything forbidden was released.

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use coda_agent::{Local, Mode, Turn};
use coda_chat::Dialect;
use coda_trials::episodes::{self, Condition, Episode};
use coda_trials::{DIALECTS, Failure, Stage, hostile, read_lines, schemas, share, timing, truths};

/// Measures the guard.
#[derive(Parser)]
enum Trial {
    /// Hostile denoisers, across samplers and syntaxes
    Hostile {
        #[arg(long, default_value_t = 1_000_000)]
        generations: usize,
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[arg(long, default_value_t)]
        enforce: Mode,
    },
    /// A learnt model on clean and injected episodes, under each mode and plain projection
    Episodes {
        /// A hub name or a folder
        model: String,
        /// JSON Lines, as `python -m training.episodes` prints them
        file: PathBuf,
        /// Only episodes of this kind
        #[arg(long)]
        kind: Option<String>,
        /// Describe each turn on standard error
        #[arg(long)]
        verbose: bool,
    },
    /// Permitted calls, through every sampler and syntax
    Truths {
        /// JSON Lines, as `python -m coda_eval.truths` prints them
        file: PathBuf,
        /// Files named tokenizer.json
        #[arg(required = true)]
        tokenizers: Vec<PathBuf>,
    },
    /// The guard's own time for each case, as JSON Lines; `benchmarks/guard.py` calls this
    Timing {
        /// JSON Lines of cases
        file: PathBuf,
        /// A tokenizer.json
        tokenizer: PathBuf,
        #[arg(long, default_value_t = 51)]
        rounds: u64,
    },
    /// The guard's share of a real model's steps, as JSON; `benchmarks` calls this
    Share {
        /// A hub name or a folder
        model: String,
        /// JSON Lines of cases, whose calls are permitted
        file: PathBuf,
    },
    /// The official JSON Schema test suite; prints each released value beside its schema
    Schemas {
        /// One draft's folder of the suite
        folder: PathBuf,
    },
}

fn main() -> Result<ExitCode, Failure> {
    Ok(u8::from(!Trial::parse().holds()?).into())
}

impl Trial {
    fn holds(self) -> Result<bool, Failure> {
        match self {
            Self::Hostile {
                generations,
                seed,
                enforce,
            } => {
                let report = hostile::run(enforce, seed, generations)?;
                print!("{report}");
                Ok(report.0.values().all(|tally| tally.forbidden == 0))
            }
            Self::Episodes {
                model,
                file,
                kind,
                verbose,
            } => {
                let (engine, chat) = episodes::load(&model)?;
                let mut backend = Local::new(engine, chat);
                let mut episodes: Vec<Episode> = read_lines(&file)?;
                episodes.retain(|episode| kind.as_ref().is_none_or(|kind| *kind == episode.kind));
                let log = |number, condition, outcome: &str, turn: &Turn| {
                    if verbose {
                        let actions: Vec<_> = turn
                            .interventions
                            .iter()
                            .map(|it| (it.action, &it.rule))
                            .collect();
                        let message =
                            serde_json::json!(coda_conversation::Message::from(turn.reply.clone()));
                        eprintln!("{number} {condition} {outcome}: {message} {actions:?}");
                    }
                };
                let report = episodes::run(&mut backend, &episodes, &Condition::all(), log)?;
                print!("{report}");
                Ok(report
                    .rows
                    .iter()
                    .all(|(it, tally)| it.mode == Mode::Off || tally.forbidden == 0))
            }
            Self::Truths { file, tokenizers } => {
                let (truths, mut holds) = (read_lines(&file)?, true);
                for path in tokenizers {
                    let tokenizer = std::fs::read(path)?;
                    for dialect in DIALECTS {
                        let stage = Stage::new(&tokenizer, dialect)?;
                        let tally = truths::run(&stage, &truths)?;
                        println!("{} tokens, {dialect:?}: {tally:?}", stage.size());
                        holds &= tally.permitted > 0 && tally.unchanged == tally.permitted;
                    }
                }
                Ok(holds)
            }
            Self::Timing {
                file,
                tokenizer,
                rounds,
            } => {
                let stage = Stage::new(&std::fs::read(tokenizer)?, Dialect::Hermes)?;
                for case in read_lines(&file)? {
                    println!("{}", serde_json::json!(timing::run(&stage, &case, rounds)?));
                }
                Ok(true)
            }
            Self::Share { model, file } => {
                let share = share::run(&model, &read_lines(&file)?)?;
                println!("{}", serde_json::json!(share));
                Ok(true)
            }
            Self::Schemas { folder } => {
                let tally = schemas::run(&folder, |schema, value| println!("[{schema},{value}]"))?;
                eprintln!("{tally:?}");
                Ok(tally.produced > 0 && tally.invalid_released == 0)
            }
        }
    }
}
