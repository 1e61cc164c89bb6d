"""SmolLM2-1.7B in the engine alone: what quantising does, and the CPU kernels beside candle's."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks import conversation
from benchmarks.causal import MODEL
from benchmarks.measure import BITS, GIB, Bench, Json, Row, peak_memory, speed_row

PROMPT_TOKENS = 256
NEW_TOKENS = 16


@dataclass(frozen=True)
class Trace:
    """The engine's `trace` example."""

    process: subprocess.Popen[str]

    def __call__(self, **request: object) -> Json:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return dict(json.loads(self.process.stdout.readline()))


@contextmanager
def _tracing(bench: Bench, quantize: str, device: str) -> Iterator[Trace]:
    command = [str(bench.build / "examples/trace"), MODEL, quantize, device]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        trace = Trace(process)
        trace(prompt=[1], max_tokens=1)
        yield trace


def backends(bench: Bench) -> Iterator[Row]:
    # No token comes twice, so none can be guessed ahead.
    def read(trace: Trace, repeat: int) -> None:
        trace(prompt=[100 + repeat + token for token in range(PROMPT_TOKENS)], max_tokens=1)

    def write(trace: Trace, repeat: int) -> None:
        trace(prompt=[1000 + repeat], max_tokens=NEW_TOKENS, forced=[*range(100, 100 + NEW_TOKENS)])

    tasks = {f"reads {PROMPT_TOKENS} tokens": read, f"writes {NEW_TOKENS} tokens": write}
    seconds, peaks = {}, []
    for device in ("cpu", "candle-cpu"):
        with _tracing(bench, "q8", device) as trace:
            for name, task in tasks.items():
                seconds[name, device] = bench.fastest(partial(task, trace))
            peaks.append(peak_memory(trace.process.pid) / GIB)
    case, peer = "SmolLM2-1.7B at 8 bits", "candle's CPU kernels"
    for name in tasks:
        ours, theirs = seconds[name, "cpu"], seconds[name, "candle-cpu"]
        yield speed_row(f"{case} {name}", "Rust", ours, peer, theirs, None)
    ours, theirs = peaks
    share = f"{ours / theirs:.2f}x"
    yield Row(f"{case}, peak memory", "Rust", f"{ours:.2f} GiB", f"{theirs:.2f} GiB, {peer}", share)


def quantisation(bench: Bench) -> Iterator[Row]:
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    asked = [{"role": "user", "content": "Write the invoice for a bicycle repair."}]
    prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
    text = tokenizer.encode(conversation.episodes(bench.seed)[0].steps[0][2])
    model: Any = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    logits = model(torch.tensor([prompt + text[:-1]]), logits_to_keep=len(text)).logits[0]
    expected = logits.double().log_softmax(-1)
    del model

    for quantize in BITS:
        with _tracing(bench, quantize, "cpu") as trace:
            reply = trace(prompt=prompt, max_tokens=len(text), forced=text, rows=True)
        actual = torch.tensor([commit["rows"][0] for commit in reply["commits"]])
        actual = actual.double().log_softmax(-1)
        divergence = (expected.exp() * (expected - actual)).sum(-1).mean()
        error = (expected - actual).abs()
        same = int((expected.argmax(-1) == actual.argmax(-1)).sum())
        yield Row(
            f"SmolLM2-1.7B log-probabilities, `{quantize}`",
            "Rust",
            f"off by {error.mean():.2g} on average, {error.max():.2g} at most",
            "transformers f32",
            f"KL {divergence:.2g}; same argmax at {same} of {len(text)}",
        )
