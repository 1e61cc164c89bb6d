"""A guarded turn of a diffusion model at real widths, beside unguarded transformers.

Neither model fits this benchmark's memory, so each is run in three cut-down shapes: a few layers
with the real vocabulary, and the same and one more with a small one. The last two differ by one
layer's cost, which the vocabulary's would otherwise drown in noise.
"""

import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from benchmarks import conversation
from benchmarks.measure import BITS, Bench, Row, Server, memory_row, note, peak_memory, speed_row
from benchmarks.real_width import Gemma, Llada2

# The turn that reads the invoice, with nothing cached.
TURN = 1
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}


def diffusion_gemma(bench: Bench) -> Iterator[Row]:
    return _compare(bench, Gemma())


def llada2(bench: Bench) -> Iterator[Row]:
    return _compare(bench, Llada2())


def _compare(bench: Bench, family: Gemma | Llada2) -> Iterator[Row]:
    small, depth = len(family.tokenizer), family.least_depth
    shallow = _measure(bench, family, small, depth)
    deeper = _measure(bench, family, small, depth + 1)
    wide = _measure(bench, family, family.vocabulary, depth)
    full = {key: wide[key] + (family.depth - depth) * (deeper[key] - shallow[key]) for key in wide}
    note(family.name, "at full depth:", full)

    best = min(DTYPES, key=full.__getitem__)
    turn = f"{family.name} turn"
    yield speed_row(f"{turn}, 8 bits", full["q8"], f"transformers {best}", full[best])
    yield speed_row(f"{turn}, 4 bits", full["q4"], f"transformers {best}", full[best])
    for dtype in DTYPES:
        yield speed_row(f"{turn}, unquantised", full["none"], f"transformers {dtype}", full[dtype])
    for quantize in ("q8", "q4"):
        case = f"{family.name} peak memory, {quantize[1]} bits"
        yield memory_row(case, full[f"{quantize} peak"], full[f"{quantize} weights"])


def _measure(bench: Bench, family: Gemma | Llada2, vocabulary: int, depth: int) -> dict[str, float]:
    folder = bench.scratch / "model"
    model = family.build(vocabulary, depth, folder)
    family.save_tokenizer(vocabulary, folder)
    figures: dict[str, float] = {}
    # Prompt tokens and passes, which must be the same for all.
    workloads: set[tuple[int, int]] = set()

    def theirs(model: Any, repeat: int) -> None:
        prompt = _prompt(family.tokenizer, repeat)
        workloads.add((len(prompt), family.generate(model, prompt)))

    def ours(server: Server, repeat: int) -> None:
        reply = server.chat(conversation.request(TURN, repeat, family.reply))
        workloads.add((reply["usage"]["prompt_tokens"], reply["coda"]["passes"]))

    for name, dtype in DTYPES.items():
        figures[name] = bench.fastest(partial(theirs, model.to(dtype)))
    tables = sum(weight.numel() for weight in model.parameters() if len(weight) == vocabulary)
    others = model.num_parameters() - tables
    del model

    for quantize, bits in BITS.items():
        with bench.coda(folder, quantize) as server:
            figures[quantize] = bench.fastest(partial(ours, server), server.pid)
            figures[f"{quantize} peak"] = peak_memory(server.pid)
        figures[f"{quantize} weights"] = (others * bits + tables * max(bits, BITS["q8"])) / 8
    shutil.rmtree(folder)
    note(family.name, f"{vocabulary=} {depth=} {workloads=}", figures)
    if len(workloads) > 1:
        raise SystemExit(f"the programs did different work: {workloads}")
    return figures


def _prompt(tokenizer: Any, repeat: int) -> list[int]:
    history = conversation.messages(TURN, repeat)
    history[-2]["tool_calls"][0]["function"]["arguments"] = conversation.STEPS[TURN - 1][1]
    encoded = tokenizer.apply_chat_template(
        history, tools=conversation.TOOLS, add_generation_prompt=True
    )
    return list(encoded["input_ids"])
