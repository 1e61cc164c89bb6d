"""Guarded generation with a transformers model: DiffusionGemma, LLaDA2 or any causal model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

try:
    import torch
    import transformers
    from transformers.utils.chat_template_utils import get_json_schema
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}; install it with: pip install 'coda-guard[transformers]'", name=error.name
    ) from None

from coda_guard._guard import Guard, Message, Policies, Turn, TurnOptions, token_list
from coda_guard._host import Host
from coda_guard._masked import Pick
from coda_guard.transformers._cache import PrefixCache
from coda_guard.transformers._causal import CausalSampler, picker
from coda_guard.transformers._gemma import GemmaSampler
from coda_guard.transformers._llada import MaskedSampler, is_masked
from coda_guard.transformers._load import load

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["GuardedModel", "generate", "load"]

# Indexing a large vocabulary takes longer than a turn, so it is done once for each tokenizer.
_GUARDS: WeakKeyDictionary[Any, dict[Any, Guard]] = WeakKeyDictionary()


def generate(
    model: Any,
    tokenizer: Any,
    messages: Sequence[Any],
    tools: Sequence[Any] | None = None,
    policy: Policies | None = None,
    *,
    temperature: float | None = None,
    top_p: float | None = None,
    max_new_tokens: int | None = None,
    **options: Unpack[TurnOptions],
) -> Message:
    """The next assistant message, in which every call is one that `policy` allows."""
    return GuardedModel(model, tokenizer).generate(
        messages,
        tools,
        policy,
        temperature=temperature,
        top_p=top_p,
        max_new_tokens=max_new_tokens,
        **options,
    )


class GuardedModel:
    """A model that keeps its key-value cache from turn to turn, for one thread at a time."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        host = Host("transformers", transformers.__version__, major=5, tested="5.27")
        self._model = model
        self._guard = _guard_for(model, tokenizer)
        self._cache = PrefixCache(model, host)
        self._write_block: Callable[[Turn, Pick], None]
        if model.config.model_type == "diffusion_gemma":
            self._write_block = GemmaSampler(model, self._cache, host).write_block
        elif is_masked(model):
            sampler = MaskedSampler(model, self._cache, tokenizer, self._guard.stop_tokens)
            self._write_block = sampler.write_block
        else:
            self._write_block = CausalSampler(model, self._cache, host).write_block

    def generate(
        self,
        messages: Sequence[Any],
        tools: Sequence[Any] | None = None,
        policy: Policies | None = None,
        *,
        temperature: float | None = None,
        top_p: float | None = None,
        max_new_tokens: int | None = None,
        **options: Unpack[TurnOptions],
    ) -> Message:
        """The same as the function `generate`, without reading a shared prefix again."""
        config = self._model.config.get_text_config(decoder=True)
        options.setdefault("context_length", getattr(config, "max_position_embeddings", None))
        options.setdefault("max_tokens", max_new_tokens)
        tools = [get_json_schema(tool) if callable(tool) else tool for tool in tools or ()]
        pick = picker(self._model.generation_config, temperature, top_p)
        turn = self._guard.turn(messages, tools=tools, policy=policy, **options)
        with closing(turn), torch.no_grad(), self._cache.cleared_on_error():
            while not turn.done:
                attempt = turn.attempt
                with _seeded(turn.seed, self._model.device):
                    while not turn.done and turn.attempt == attempt:
                        self._write_block(turn, pick)
        return turn.message


def _guard_for(model: Any, source: Any) -> Guard:
    stop_tokens = token_list(model.generation_config.eos_token_id)
    tokenizer = getattr(source, "tokenizer", source)
    if not hasattr(tokenizer, "backend_tokenizer"):
        return Guard(source, stop_tokens=stop_tokens)
    # A caller may have set a template, or added tokens, since the last turn.
    added = len(tokenizer.added_tokens_decoder)
    key = (*stop_tokens, str(source.chat_template), tokenizer.eos_token, added)
    guards = _GUARDS.setdefault(tokenizer, {})
    if key not in guards:
        guards[key] = Guard(source, stop_tokens=stop_tokens)
    return guards[key]


@contextmanager
def _seeded(seed: int | None, device: torch.device) -> Iterator[None]:
    """transformers draws from torch's global generators, which are put back afterwards."""
    if seed is None:
        yield
        return
    devices = [] if device.type == "cpu" else range(torch.accelerator.device_count())
    with torch.random.fork_rng(devices, device_type=device.type):
        torch.manual_seed(seed)
        yield
