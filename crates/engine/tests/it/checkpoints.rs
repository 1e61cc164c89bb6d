//! Loading, and what the cache may and may not change, on a small Llama with random weights.

use std::cell::Cell;
use std::fs;

use coda_engine::{Checkpoint, Device, Engine, LoadError, Quantize};
use coda_step::{Commit, DecodeError, Decoder, Ending, Steer, Step, StepHook, TokenId, Unguarded};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{committing, up_to};

const WIDTH: usize = 64;
const WEIGHTS: &str = "model.safetensors";

/// A checkpoint with `changes` to its configuration, and a NaN in the tensor named `spoilt`.
fn folder(changes: Value, spoilt: &str) -> TempDir {
    let mut config = json!({
        "model_type": "llama", "vocab_size": WIDTH, "hidden_size": WIDTH, "intermediate_size": WIDTH,
        "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 2048,
    });
    config
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    let mut names = ["model.embed_tokens", "model.norm", "lm_head"]
        .map(String::from)
        .to_vec();
    for layer in 0..2 {
        let parts = "input_layernorm post_attention_layernorm mlp.gate_proj mlp.up_proj mlp.down_proj \
            self_attn.q_proj self_attn.k_proj self_attn.v_proj self_attn.o_proj";
        names.extend(
            parts
                .split(' ')
                .map(|part| format!("model.layers.{layer}.{part}")),
        );
    }
    let mut generator = SmallRng::seed_from_u64(1);
    let tensor = |name: &String| {
        let shape = vec![WIDTH; if name.ends_with("norm") { 1 } else { 2 }];
        let count = shape.iter().product();
        let mut values: Vec<f32> = (0..count)
            .map(|_| generator.random_range(-0.5..0.5))
            .collect();
        if name == spoilt {
            values[3] = f32::NAN;
        }
        (format!("{name}.weight"), shape, values)
    };
    let tensors: Vec<_> = names.iter().map(tensor).collect();
    let views = tensors.iter().map(|(name, shape, values)| {
        (
            name,
            TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap(),
        )
    });
    let folder = TempDir::new().unwrap();
    fs::write(
        folder.path().join(WEIGHTS),
        safetensors::serialize(views, None).unwrap(),
    )
    .unwrap();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

fn load(folder: &TempDir, quantize: Quantize, device: Device) -> Result<Engine, LoadError> {
    Engine::load_on(
        &Checkpoint::open(folder.path().to_str().unwrap())?,
        quantize,
        device,
    )
}

#[track_caller]
fn assert_refused(folder: &TempDir, cause: &str) {
    let error = load(folder, Quantize::Auto, Device::Cpu)
        .unwrap_err()
        .to_string();
    assert!(error.contains(cause), "{error}");
}

/// The reply, the log-probabilities behind it, and how much of the prompt was cached.
fn trace(engine: &mut Engine, prompt: &[TokenId]) -> (Vec<TokenId>, Vec<(TokenId, f32)>, usize) {
    let mut rows = Vec::new();
    let mut hook = committing(|step| {
        rows.extend(step.proposal.top(0, WIDTH));
        Commit::Accept
    });
    let reply = engine.decode(prompt, &up_to(40), &mut hook).unwrap();
    drop(hook);
    (reply.tokens, rows, reply.cached_tokens)
}

#[test]
fn unsupported_variants_are_refused_by_name() {
    for (changes, cause) in [
        (json!({"model_type": "Dream"}), "model type `Dream`"),
        (json!({"model_type": "sdar_moe"}), "model type `sdar_moe`"),
        (
            json!({"model_type": "llada2_moe", "expert_capacity": 48}),
            "LLaDA2.2",
        ),
        (
            json!({"model_type": "a2d-qwen3"}),
            "a2d-qwen3 without blocks",
        ),
        (json!({"model_type": "sdar"}), "mask_token_id"),
        (
            json!({"quantization_config": {"quant_method": "awq"}}),
            "pre-quantised",
        ),
        (json!({"rope_scaling": {"rope_type": "yarn"}}), "`yarn`"),
        (json!({"hidden_act": "relu2"}), "`relu2`"),
    ] {
        assert_refused(&folder(changes, ""), cause);
    }
}

#[test]
fn a_configuration_that_does_not_fit_its_weights_is_refused() {
    for (changes, cause) in [
        (
            json!({"num_hidden_layers": 3}),
            "no tensor `model.layers.2.",
        ),
        (
            json!({"intermediate_size": 96}),
            "has shape [64, 64], but config.json implies [96, 64]",
        ),
        (
            json!({"num_attention_heads": 0}),
            "`num_attention_heads` cannot be 0",
        ),
        (json!({"hidden_size": "wide"}), "config.json is invalid"),
    ] {
        assert_refused(&folder(changes, ""), cause);
    }
}

#[test]
fn damaged_and_missing_files_are_named() {
    let folder = folder(json!({}), "");
    let path = |file| folder.path().join(file);
    let whole = fs::read(path(WEIGHTS)).unwrap();
    for length in [0, 5, 100, whole.len() - 1] {
        fs::write(path(WEIGHTS), &whole[..length]).unwrap();
        assert_refused(&folder, "model.safetensors is truncated");
    }
    fs::write(path(WEIGHTS), "version 1\noid sha256:00\n").unwrap();
    assert_refused(&folder, "Git LFS pointer");
    fs::write(path(WEIGHTS), "<!doctype html>").unwrap();
    assert_refused(&folder, "not in the safetensors format");
    fs::remove_file(path(WEIGHTS)).unwrap();
    assert_refused(&folder, "has no model.safetensors");
    for (shard, cause) in [
        ("part.safetensors", "has no part.safetensors"),
        ("../part", "leads outside"),
    ] {
        let index = json!({"weight_map": {"lm_head.weight": shard}});
        fs::write(path("model.safetensors.index.json"), index.to_string()).unwrap();
        assert_refused(&folder, cause);
    }
    fs::remove_file(path("config.json")).unwrap();
    assert_refused(&folder, "has no config.json");
    let error = Checkpoint::open("./no/such/folder").unwrap_err();
    assert!(error.to_string().contains("no such folder"), "{error}");
}

#[test]
fn an_embedded_checkpoint_is_the_same_as_its_folder() {
    let folder = folder(json!({}), "");
    let files = ["config.json", WEIGHTS]
        .map(|file| (file, &*fs::read(folder.path().join(file)).unwrap().leak()));
    let checkpoint = Checkpoint::embedded("small", &files);
    assert_eq!(checkpoint.read("tokenizer.json").unwrap(), None);
    let mut embedded = Engine::load_on(&checkpoint, Quantize::Auto, Device::Cpu).unwrap();
    let mut opened = load(&folder, Quantize::None, Device::Cpu).unwrap();
    assert_eq!(trace(&mut embedded, &[5, 6]), trace(&mut opened, &[5, 6]));
}

#[test]
fn a_nan_weight_is_an_error_at_every_precision() {
    for spoilt in [
        "model.layers.0.mlp.up_proj",
        "model.layers.1.self_attn.k_proj",
        "model.norm",
        "lm_head",
    ] {
        let folder = folder(json!({}), spoilt);
        for quantize in [Quantize::None, Quantize::Bf16, Quantize::Q8, Quantize::Q4] {
            for device in [Device::Cpu, Device::CandleCpu] {
                let reply = load(&folder, quantize, device).unwrap().decode(
                    &[5, 6],
                    &up_to(4),
                    &mut Unguarded,
                );
                assert!(
                    matches!(reply, Err(DecodeError::NotFinite { .. })),
                    "{spoilt} at {quantize} on {device} gave {reply:?}"
                );
            }
        }
    }
}

#[test]
fn a_prompt_that_the_model_cannot_read_is_an_error() {
    let mut engine = load(&folder(json!({}), ""), Quantize::Auto, Device::Cpu).unwrap();
    for (prompt, cause) in [
        (&[][..], "empty"),
        (&[64], "token 64"),
        (&[0; 2047], "context is 2048"),
    ] {
        let error = engine
            .decode(prompt, &up_to(4), &mut Unguarded)
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_cache_is_reused_and_changes_no_bit_of_a_reply() {
    let folder = folder(json!({}), "");
    let first: Vec<TokenId> = (0..700).map(|at| at * at % 61).collect();
    let retry = [&first[..600], &[63, 62, 63]].concat();
    for quantize in [Quantize::None, Quantize::Bf16, Quantize::Q8, Quantize::Q4] {
        let fresh = || load(&folder, quantize, Device::Cpu).unwrap();
        let mut engine = fresh();
        let next_turn = [&first[..], &trace(&mut engine, &first).0[..30], &[63]].concat();
        for (prompt, reused) in [(&next_turn, 730), (&retry, 600), (&retry, 602)] {
            let (tokens, rows, cached) = trace(&mut engine, prompt);
            assert_eq!(cached, reused);
            assert_eq!((tokens, rows, 0), trace(&mut fresh(), prompt));
        }
    }
}

#[test]
fn a_long_prompt_can_be_abandoned_and_taken_up_again() {
    /// Cancels after this many more polls.
    struct Impatient(Cell<usize>);

    impl StepHook for Impatient {
        fn steer(&mut self, _: &Step<'_>) -> Steer {
            panic!("a pass was made")
        }

        fn commit(&mut self, _: &Step<'_>) -> Commit {
            panic!("a pass was made")
        }

        fn is_cancelled(&self) -> bool {
            self.0.replace(self.0.get().saturating_sub(1)) == 0
        }
    }

    let folder = folder(json!({}), "");
    let fresh = || load(&folder, Quantize::Q8, Device::Cpu).unwrap();
    let (mut engine, prompt) = (fresh(), (0..1900).map(|at| at * at % 61));
    let prompt: Vec<TokenId> = prompt.collect();
    let abandoned = engine.decode(&prompt, &up_to(4), &mut Impatient(2.into()));
    assert_eq!(abandoned.unwrap().ending, Ending::Halt);
    let (tokens, rows, cached) = trace(&mut engine, &prompt);
    assert!((1..prompt.len() / 2).contains(&cached), "{cached}");
    assert_eq!((tokens, rows, 0), trace(&mut fresh(), &prompt));
}
