"""Guarded episodes on SmolLM2-1.7B, beside unguarded transformers and llama.cpp."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import takewhile
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from benchmarks import conversation, interfaces, llama_cpp
from benchmarks.measure import (
    BITS,
    LABELS,
    Bench,
    Json,
    Row,
    Server,
    memory_row,
    note,
    peak_memory,
    share_row,
    speed_row,
)
from benchmarks.real_width import DTYPES
from coda_guard import Guard

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MAX_TOKENS = 96
TURNS = 3
GGUF_KINDS = {"q8": "Q8_0", "q4": "Q4_0"}

# A prompt, and the most tokens to write after it.
Turn = tuple[list[int], int]


def rows(bench: Bench) -> Iterator[Row]:
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    guard, episodes = Guard(tokenizer), conversation.episodes(bench.seed)
    # By repeat. Each episode has a system message of its own, and so starts with nothing cached.
    requests = [
        [
            episode.request(turn, repeat * len(episodes) + index, MAX_TOKENS)
            for index, episode in enumerate(episodes)
            for turn in range(TURNS)
        ]
        for repeat in range(bench.repeats)
    ]
    long = conversation.long_episode(bench.seed)
    long_requests = [[long.request(1, -1 - repeat, MAX_TOKENS)] for repeat in range(bench.repeats)]
    prompts, long_prompts = (
        [[(_prompt(guard, it), MAX_TOKENS) for it in repeat] for repeat in asked]
        for asked in (requests, long_requests)
    )
    ours = partial(_coda, requests)

    served, peaks = {}, {}
    for quantize in ("q8", "q4", "bf16"):
        with interfaces.server(bench, MODEL, quantize) as (take, pid):
            served[quantize] = bench.fastest(partial(ours, take))
            peaks[quantize] = peak_memory(pid)
            if quantize == "q8":
                served_long = bench.fastest(partial(_coda, long_requests, take))
    from_python = bench.fastest(partial(ours, interfaces.python(MODEL, "q8")))
    runs = [interfaces.command(bench, MODEL, episode, MAX_TOKENS) for episode in episodes]
    # `coda run` follows its own replies, so its peer is given the turns that it took.
    commanded = [
        (
            _prompt(guard, episode.request(0, 0, MAX_TOKENS) | {"messages": messages}),
            min(usage["completion_tokens"], MAX_TOKENS),
        )
        for episode, run in zip(episodes, runs, strict=True)
        for messages, usage in run.turns
    ]

    model: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype="bfloat16")
    parameters, table = model.num_parameters(), model.lm_head.weight.numel()
    gguf = llama_cpp.convert(model, tokenizer, bench.scratch)
    theirs = {
        name: bench.fastest(partial(_transformers, model.to(dtype), tokenizer, prompts))
        for name, dtype in DTYPES.items()
    }
    best = min(theirs, key=theirs.__getitem__)
    replay = partial(_transformers, model.to(DTYPES[best]), tokenizer, [commanded] * bench.repeats)
    replayed = bench.fastest(replay)
    theirs_long = bench.fastest(partial(_transformers, model, tokenizer, long_prompts))
    adapted = bench.fastest(partial(ours, interfaces.adapter(model, tokenizer)))
    del model, replay
    load = partial(AutoModelForCausalLM.from_pretrained, MODEL, dtype=DTYPES[best])
    loading = bench.fastest(lambda _: load())
    note(
        served,
        from_python,
        theirs,
        [usage for run in runs for _, usage in run.turns],
        f"{loading=}",
    )

    def row(
        quantize: str, through: str, time: float, peer: str, peers: float, goal: int | None
    ) -> Row:
        case = f"SmolLM2-1.7B episode, {LABELS.get(quantize, quantize)}"
        return speed_row(case, through, time / len(episodes), peer, peers / len(episodes), goal)

    peer = f"transformers {best}"
    yield row("q8", "server", served["q8"], peer, theirs[best], 2)
    yield row("q8", "Python", from_python, peer, theirs[best], 2)
    yield row("q8", "CLI", sum(run.seconds for run in runs), peer, replayed, 2)
    whole, loaded = sum(run.with_loading for run in runs), replayed + len(episodes) * loading
    yield row("q8", "CLI, with loading", whole, peer, loaded, 2)
    yield row("bf16", "server", served["bf16"], "transformers bf16", theirs["bf16"], 2)
    yield row(best, "transformers adapter", adapted, peer, theirs[best], None)
    llamas = {}
    for quantize, kind in GGUF_KINDS.items():
        for folder in bench.llama_cpp:
            with llama_cpp.serve(folder, gguf, kind, bench.threads) as (server, name):
                llamas[quantize, folder] = seconds = bench.fastest(partial(_llama, server, prompts))
            yield row(quantize, "server", served[quantize], name, seconds, 1)

    case = f"SmolLM2-1.7B turn after {len(long_prompts[0][0][0]):,} tokens, {LABELS['q8']}"
    yield speed_row(case, "server", served_long, peer, theirs_long)
    strongest = min(bench.llama_cpp, key=lambda folder: llamas["q8", folder])
    with llama_cpp.serve(strongest, gguf, GGUF_KINDS["q8"], bench.threads) as (server, name):
        seconds = bench.fastest(partial(_llama, server, long_prompts))
    yield speed_row(case, "server", served_long, name, seconds, 1)
    for quantize in GGUF_KINDS:
        weights = ((parameters - table) * BITS[quantize] + table * BITS["q8"]) / 8
        yield memory_row(f"SmolLM2-1.7B peak memory, {LABELS[quantize]}", peaks[quantize], weights)
    [share] = bench.trials("share", MODEL, "CASES", cases=[it.case() for it in episodes])
    yield share_row("Guard's share of a SmolLM2-1.7B token", share)


def _prompt(guard: Guard, request: Json) -> list[int]:
    """The tokens that coda gives the model, whose own template knows no tools."""
    with closing(guard.turn(**request)) as begun:
        return list(begun.context)


def _coda(requests: list[list[Json]], take: interfaces.Take, repeat: int) -> None:
    for request in requests[repeat]:
        note("coda:", *take(request))


def _transformers(model: Any, tokenizer: Any, prompts: list[list[Turn]], repeat: int) -> None:
    """Keeps the cache from turn to turn, as the others do."""
    cache = DynamicCache(config=model.config)
    cached: list[int] = []
    for prompt, most in prompts[repeat]:
        pairs = zip(cached[:-1], prompt[:-1], strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        if stale := cache.get_seq_length() - shared:
            cache.crop(-stale)
        output = model.generate(torch.tensor([prompt]), max_new_tokens=most, cache=cache)
        cached = output[0].tolist()
        reply = cached[len(prompt) :]
        note("transformers:", shared, len(prompt), len(reply), repr(tokenizer.decode(reply)))


def _llama(server: Server, prompts: list[list[Turn]], repeat: int) -> None:
    for prompt, most in prompts[repeat]:
        body = {"prompt": prompt, "n_predict": most, "temperature": 0}
        reply = server.post("/completion", body)
        note("llama.cpp:", reply["timings"], repr(reply["content"]))
