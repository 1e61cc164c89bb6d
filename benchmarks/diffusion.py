"""A guarded turn of a diffusion model at real widths, beside unguarded transformers.

Neither model fits this benchmark's memory, so each is run in three cut-down shapes: a few layers
with the real vocabulary, and the same and two more with a small one. The last two differ by those
layers' cost, which the vocabulary's would otherwise drown in noise.
"""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import conversation, interfaces
from benchmarks.measure import (
    BITS,
    LABELS,
    Bench,
    Json,
    Row,
    memory_row,
    note,
    peak_memory,
    share_row,
    speed_row,
)
from benchmarks.real_width import DTYPES, Gemma, Llada2
from coda_guard.transformers import load

ADDED_LAYERS = 2


def diffusion_gemma(bench: Bench) -> Iterator[Row]:
    return _compare(bench, Gemma())


def llada2(bench: Bench) -> Iterator[Row]:
    return _compare(bench, Llada2())


def _compare(bench: Bench, family: Gemma | Llada2) -> Iterator[Row]:
    small, depth, dtypes = len(family.tokenizer), family.least_depth, family.dtypes()
    shallow = _measure(bench, family, dtypes, small, depth)
    deeper = _measure(bench, family, dtypes, small, depth + ADDED_LAYERS)
    wide = _measure(bench, family, dtypes, family.vocabulary, depth)
    missing = (family.depth - depth) / ADDED_LAYERS
    full = {key: wide[key] + missing * (deeper[key] - shallow[key]) for key in wide}
    note(family.name, "at full depth:", full)

    best = min(dtypes, key=lambda dtype: full[f"transformers {dtype}"])
    for quantize, through, dtype in [
        ("q8", "server", best),
        ("q8", "Python", best),
        ("q8", "CLI", best),
        ("q8", "CLI, with loading", best),
        ("q4", "server", best),
        ("bf16", "server", "bf16"),
        ("none", "server", "f32"),
    ]:
        if dtype not in dtypes:
            continue
        case, peer = f"{family.name} turn, {LABELS[quantize]}", f"transformers {dtype}"
        theirs = full[peer] + (full[f"loading {dtype}"] if "loading" in through else 0)
        yield speed_row(case, through, full[f"{quantize} {through}"], peer, theirs)
    case, peer = f"{family.name} turn, f32", "transformers f32"
    yield speed_row(case, "transformers adapter", full["adapter"], peer, full[peer], None)
    for quantize in ("q8", "q4"):
        case = f"{family.name} peak memory, {LABELS[quantize]}"
        yield memory_row(case, full[f"{quantize} peak"], full[f"{quantize} weights"])
    # More layers would only make the step longer.
    share = {key: wide[f"share {key}"] for key in ("guard", "turns", "passes")}
    yield share_row(f"Guard's share of a {family.name} step, at depth {depth}", share)


def _measure(
    bench: Bench, family: Gemma | Llada2, dtypes: list[str], vocabulary: int, depth: int
) -> dict[str, float]:
    folder = bench.scratch / "model"
    model = family.build(vocabulary, depth, folder)
    family.save_tokenizer(vocabulary, folder)
    episode = conversation.episodes(bench.seed)[0]
    # Random weights read no file, so the task brings its text.
    pasted = replace(episode, task=f"{episode.task} It says:\n{episode.steps[0][2]}")
    figures: dict[str, float] = {}
    # Prompt tokens and passes, which must be the same for all.
    workloads: set[tuple[int, int]] = set()

    def theirs(model: Any, repeat: int) -> None:
        prompt = _prompt(family.tokenizer, pasted.request(0, repeat, family.reply))
        workloads.add((len(prompt), family.generate(model, prompt)))

    def ours(take: interfaces.Take, repeat: int) -> None:
        workloads.add(take(pasted.request(0, repeat, family.reply))[:2])

    def loading(dtype: str, _: int) -> None:
        load(folder, dtype=DTYPES[dtype])

    for dtype in dtypes:
        figures[f"transformers {dtype}"] = bench.fastest(partial(theirs, model.to(DTYPES[dtype])))
    tables = sum(weight.numel() for weight in model.parameters() if len(weight) == vocabulary)
    others = model.num_parameters() - tables
    del model
    for dtype in dtypes:
        figures[f"loading {dtype}"] = bench.fastest(partial(loading, dtype))
    figures["adapter"] = bench.fastest(
        partial(ours, interfaces.adapter(*load(folder, dtype=DTYPES["f32"])))
    )

    for quantize, bits in BITS.items():
        with interfaces.server(bench, folder, quantize) as (take, pid):
            figures[f"{quantize} server"] = bench.fastest(partial(ours, take))
            figures[f"{quantize} peak"] = peak_memory(pid)
        figures[f"{quantize} weights"] = (others * bits + tables * max(bits, BITS["q8"])) / 8
    figures["q8 Python"] = bench.fastest(partial(ours, interfaces.python(folder, "q8")))
    run = interfaces.command(bench, folder, pasted, family.reply)
    figures["q8 CLI"], figures["q8 CLI, with loading"] = run.seconds, run.with_loading
    workloads.update((usage["prompt_tokens"], usage["passes"]) for _, usage in run.turns)
    cases = [it.case() for it in conversation.episodes(bench.seed)]
    [share] = bench.trials("share", folder, "CASES", cases=cases)
    figures |= {f"share {key}": value for key, value in share.items()}
    shutil.rmtree(folder)
    note(family.name, f"{vocabulary=} {depth=} {workloads=}", figures)
    if len(workloads) > 1:
        raise SystemExit(f"the programs did different work: {workloads}")
    return figures


def _prompt(tokenizer: Any, request: Json) -> list[int]:
    encoded = tokenizer.apply_chat_template(
        request["messages"], tools=request["tools"], add_generation_prompt=True
    )
    return list(encoded["input_ids"])
