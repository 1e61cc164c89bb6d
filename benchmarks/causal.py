"""A guarded episode on SmolLM2-1.7B, beside unguarded transformers and llama.cpp."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks import conversation, llama_cpp
from benchmarks.diffusion import DTYPES
from benchmarks.measure import BITS, Bench, Row, Server, memory_row, note, peak_memory, speed_row
from coda_guard import Guard

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MAX_TOKENS = 80
TURNS = range(len(conversation.STEPS) + 1)


def episode(bench: Bench) -> Iterator[Row]:
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    guard = Guard(tokenizer)
    prompts = [[_prompt(guard, turn, repeat) for turn in TURNS] for repeat in range(bench.repeats)]
    seconds: dict[str, float] = {}
    peaks: dict[str, int] = {}

    def ours(server: Server, repeat: int) -> None:
        for turn in TURNS:
            reply = server.chat(conversation.request(turn, repeat, MAX_TOKENS))
            note("coda:", reply["usage"], reply["choices"][0]["message"])

    def transformers(model: Any, repeat: int) -> None:
        for prompt in prompts[repeat]:
            output = model.generate(torch.tensor([prompt]), max_new_tokens=MAX_TOKENS)
            reply = output[0, len(prompt) :]
            note("transformers:", len(prompt), len(reply), repr(tokenizer.decode(reply)))

    def llama(server: Server, repeat: int) -> None:
        for prompt in prompts[repeat]:
            body = {"prompt": prompt, "n_predict": MAX_TOKENS, "temperature": 0}
            reply = server.post("/completion", body)
            note("llama.cpp:", reply["timings"], repr(reply["content"]))

    for quantize in BITS:
        with bench.coda(MODEL, quantize) as server:
            seconds[quantize] = bench.fastest(partial(ours, server), server.pid)
            peaks[quantize] = peak_memory(server.pid)
    model: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    parameters, table = model.num_parameters(), model.lm_head.weight.numel()
    gguf = llama_cpp.convert(model, tokenizer, bench.scratch)
    for name, dtype in DTYPES.items():
        seconds[name] = bench.fastest(partial(transformers, model.to(dtype)))
    del model
    for kind in ("Q8_0", "Q4_0"):
        with llama_cpp.serve(gguf, kind, bench.threads) as server:
            seconds[kind] = bench.fastest(partial(llama, server), server.pid)
    note(seconds)

    best = min(DTYPES, key=seconds.__getitem__)
    for label, quantize, program, peer in (
        ("8 bits", "q8", "transformers", best),
        ("unquantised", "none", "transformers", "bf16"),
        ("unquantised", "none", "transformers", "f32"),
        ("8 bits", "q8", "llama.cpp", "Q8_0"),
        ("4 bits", "q4", "llama.cpp", "Q4_0"),
    ):
        case = f"SmolLM2-1.7B episode, {label}"
        yield speed_row(case, seconds[quantize], f"{program} {peer}", seconds[peer])
    for quantize in ("q8", "q4"):
        weights = ((parameters - table) * BITS[quantize] + table * BITS["q8"]) / 8
        yield memory_row(f"SmolLM2-1.7B peak memory, {quantize[1]} bits", peaks[quantize], weights)


def _prompt(guard: Guard, turn: int, repeat: int) -> list[int]:
    """The tokens that coda gives the model, whose own template knows no tools."""
    with closing(guard.turn(**conversation.request(turn, repeat, MAX_TOKENS))) as begun:
        return list(begun.context)
