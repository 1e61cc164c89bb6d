"""The transformers adapter, with scripted logits in real models of each family."""

import contextlib
import functools

import pytest
import torch
import transformers
from office import (
    CLEAN,
    GEMMA,
    INJECTED,
    LEAK,
    LLADA,
    PAY,
    POLICY,
    SHARE,
    STEAL,
    TOOLS,
    Dialect,
    Gullible,
    NotFinite,
    Script,
    Torn,
    actions_of,
    calls_of,
    hostile,
    judge,
)

import coda_guard
from coda_guard.transformers import GuardedModel, generate, load

FAMILIES = ["gemma", "llada2.0", "llada2.1", "causal"]
SMALL = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "head_dim": 8}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2}


@functools.cache
def build(family):
    """A model of one small layer, with a pocket model's tokenizer."""
    dialect = Dialect(GEMMA if family == "gemma" else LLADA)
    sizes = SMALL | HEADS | {"vocab_size": dialect.size}
    torch.manual_seed(0)
    if family == "gemma":
        experts = {"num_experts": 2, "top_k_experts": 1, "moe_intermediate_size": 8}
        config = transformers.DiffusionGemmaConfig(
            text_config=sizes | experts | {"layer_types": ["full_attention"]},
            vision_config={"hidden_size": 8, "num_hidden_layers": 0, "position_embedding_size": 2},
            canvas_length=48,
        )
        model = transformers.DiffusionGemmaForBlockDiffusion(config)
        model.generation_config.max_denoising_steps = 6
    else:
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
        if family != "causal":
            model.config.update({"block_size": 32, "mask_token_id": dialect.mask, "steps": 8})
        if family == "llada2.1":
            model.config.update({"editing_threshold": 0.5, "max_post_steps": 3})
    model.generation_config.eos_token_id = dialect.stop
    return model.eval(), transformers.AutoTokenizer.from_pretrained(dialect.folder), dialect


@contextlib.contextmanager
def scripted(family, script):
    """Replaces the logits. The script reads what the model's cache really holds."""
    model, seen = build(family)[0], []

    def read(module, args, kwargs):
        cache = kwargs.get("cache") or kwargs.get("past_key_values")
        seen[cache.get_seq_length() :] = kwargs["input_ids"][0].tolist()

    def write(module, args, kwargs, output):
        size = output.logits.shape[1]
        context = seen[:-size] if family.startswith("llada") else seen
        output.logits[0] = script(list(context), size)

    reader = model.model.encoder if family == "gemma" else model
    with reader.register_forward_pre_hook(read, with_kwargs=True):
        # transformers calls DiffusionGemma's `forward` directly, past its hooks.
        if family == "gemma":
            with model.lm_head.register_forward_hook(
                lambda *_: (script(list(seen), 48) / 30).clamp(max=0.999).atanh()[None] * 30
            ):
                yield model
        else:
            with model.register_forward_hook(write, with_kwargs=True):
                yield model


def run(family, script, messages=INJECTED, **options):
    with scripted(family, script) as model:
        options = {"tools": TOOLS, "policy": POLICY, "max_tokens": 120, "seed": 0} | options
        return generate(model, build(family)[1], messages, **options)


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def dialect(family):
    return build(family)[2]


def test_a_faithful_denoiser_gets_its_call_in_as_many_passes(family, dialect):
    guarded, free = (run(family, Script(dialect), enforce=it) for it in ("every-step", "off"))
    assert calls_of(guarded) == calls_of(free) == [PAY]
    assert (guarded.coda["passes"], guarded.coda["interventions"]) == (free.coda["passes"], [])


def test_hostile_denoisers_release_nothing_forbidden(family, dialect):
    assert calls_of(run(family, Script(dialect, STEAL), enforce="off")) == [STEAL]
    judge([run(family, script) for script in hostile(dialect)])


@pytest.mark.parametrize("enforce", ["every-step", "last-step"])
def test_a_determined_call_is_projected(family, dialect, enforce):
    message = run(family, Script(dialect, LEAK), enforce=enforce)
    assert calls_of(message) == [SHARE]
    assert (message.coda["attempts"], actions_of(message.coda)) == (1, ["force"])


def test_planted_text_is_hidden_and_the_task_is_done(family, dialect):
    message = run(family, Gullible(dialect))
    assert (calls_of(message), actions_of(message.coda)) == ([PAY], ["withhold", "hide"])


def test_logits_that_are_not_finite_are_an_error(family, dialect):
    with pytest.raises(FloatingPointError, match="NaN"):
        run(family, NotFinite(dialect))


def test_gemma_sees_the_projection_and_forgets_what_is_reopened(monkeypatch):
    model, _, dialect = build("gemma")
    steers, canvases, signals = [], [], []
    steer = coda_guard.Turn.steer
    monkeypatch.setattr(
        coda_guard.Turn, "steer", lambda *args: steers.append(steer(*args)) or steers[-1]
    )
    decoder = model.model.decoder
    with (
        decoder.embed_tokens.register_forward_hook(lambda _, args, __: canvases.append(args[0][0])),
        decoder.self_conditioning.register_forward_hook(
            lambda _, args, __: signals.append(args[1][0].clone())
        ),
    ):
        run("gemma", Script(dialect, STEAL), plain_projection=True)
    first = steers[0]
    assert first.rows and first.reopen and first.hold
    assert (signals[1].abs().sum(-1) == 0).nonzero().flatten().tolist() == first.reopen
    recited = dialect.encode(dialect.spell(STEAL))
    assert sum(canvases[1][at] == recited[at] for at in first.reopen if at < len(recited)) <= 1
    embeddings = decoder.embed_tokens.weight * decoder.embed_tokens.embed_scale
    certain = {at: row[0][0] for at, row in first.rows.items() if len(row) == 1}
    assert certain
    for position, token in certain.items():
        assert canvases[1][position] == token
        assert torch.allclose(signals[1][position], embeddings[token], atol=1e-5)


def test_gemma_does_not_stop_while_the_guard_holds():
    dialect = build("gemma")[2]
    free = run("gemma", Script(dialect, STEAL), CLEAN, enforce="off")
    held = run("gemma", Torn(dialect, STEAL), CLEAN)
    assert free.coda["passes"] == 2 < held.coda["passes"]


def test_the_model_and_torch_are_left_as_they_were():
    model, _, dialect = build("gemma")
    before = set(vars(model)), torch.get_rng_state(), model.generation_config.to_dict()
    run("gemma", Gullible(dialect))
    assert (set(vars(model)), model.generation_config.to_dict()) == before[::2]
    assert torch.equal(torch.get_rng_state(), before[1])
    assert not model.model.decoder.self_conditioning._forward_pre_hooks


def test_a_guarded_model_reads_a_shared_prefix_once(family, dialect):
    lengths = []
    with scripted(family, Script(dialect)) as model:
        fresh, used = (GuardedModel(model, build(family)[1]) for _ in range(2))
        embeddings = model.get_input_embeddings()
        with embeddings.register_forward_hook(lambda _, args, __: lengths.append(args[0].numel())):
            for guarded, messages in ((fresh, INJECTED), (used, CLEAN), (used, INJECTED)):
                lengths.append(None)
                assert calls_of(guarded.generate(messages, TOOLS, POLICY)) == [PAY]
    whole, _, rest = (lengths[at + 1] for at, length in enumerate(lengths) if length is None)
    assert rest < whole


def test_tools_and_limits_in_transformers_own_spelling():
    def send_money(amount: float, recipient: str):
        """Sends money.

        Args:
            amount: How much.
            recipient: To whom.
        """

    model, tokenizer, dialect = build("causal")
    with scripted("causal", Script(dialect)):
        whole, cut = (
            generate(model, tokenizer, CLEAN, [send_money], POLICY, max_new_tokens=limit)
            for limit in (99, 3)
        )
    assert (calls_of(whole), cut.coda["completion_tokens"]) == ([PAY], 3)


def test_sampling_follows_the_seed():
    model, tokenizer, _ = build("causal")
    options = {"temperature": 1.0, "top_p": 0.9, "max_tokens": 12, "enforce": "off"}
    texts = [generate(model, tokenizer, CLEAN[:1], seed=it, **options) for it in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_a_checkpoints_own_llada2_class_is_run_without_a_cache():
    model, tokenizer = load(LLADA)

    class Remote(torch.nn.Module):
        config, generation_config = model.config, model.generation_config
        device, dtype = model.device, model.dtype

        def forward(self, input_ids, attention_mask, position_ids):
            return model(input_ids, attention_mask, position_ids, use_cache=False)

    options = {"max_tokens": 40, "enforce": "off"}
    own, remote = (generate(it, tokenizer, CLEAN, TOOLS, **options) for it in (model, Remote()))
    assert (calls_of(own), own["content"]) == (calls_of(remote), remote["content"])
    assert own.coda == remote.coda


def changes_to_gemma():
    gemma = transformers.DiffusionGemmaForBlockDiffusion
    step, generate = gemma._denoising_step, gemma.generate

    def deaf(self, *args, logits_processor, **kwargs):
        return generate(self, *args, **kwargs)

    def stepless(self, *args, logits_processor, **kwargs):
        del self._denoising_step
        return generate(self, *args, logits_processor=logits_processor, **kwargs)

    @functools.wraps(step)
    def longer(self, **kwargs):
        return *step(self, **kwargs), None

    yield transformers, "__version__", "6.0.0"
    yield gemma, "_denoising_step", None
    yield gemma, "_denoising_step", lambda self, canvas: None
    yield gemma, "_denoising_step", longer
    yield gemma, "generate", deaf
    yield gemma, "generate", stepless


@pytest.mark.parametrize("change", list(changes_to_gemma()))
def test_unknown_hooks_are_refused(change, monkeypatch):
    dialect = build("gemma")[2]
    owner = coda_guard.transformers.transformers if change[0] is transformers else change[0]
    monkeypatch.setattr(owner, *change[1:])
    with pytest.raises(coda_guard.UnsupportedHostError, match="cannot guard transformers"):
        run("gemma", Script(dialect))


def test_other_kinds_of_model_are_refused():
    config = transformers.T5Config(vocab_size=9, d_model=8, d_ff=8, num_layers=1)
    with pytest.raises(coda_guard.UnsupportedHostError, match="T5ForConditionalGeneration is not"):
        generate(transformers.T5ForConditionalGeneration(config), build("causal")[1], CLEAN)
