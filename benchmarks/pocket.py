"""A clean turn of the bundled DiffusionGemma, where everything around the model shows."""

import json
from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

import transformers

from benchmarks import interfaces
from benchmarks.measure import Bench, Json, Row, speed_row
from benchmarks.real_width import MODELS

FOLDER = MODELS / "pocket-gemma"
TURNS = 40
MAX_TOKENS = 64


def rows(bench: Bench) -> Iterator[Row]:
    lines = Random(bench.seed).sample((MODELS / "episodes.jsonl").read_text().splitlines(), TURNS)
    episodes: list[Json] = [json.loads(line) for line in lines]

    def ours(take: interfaces.Take, _: int) -> None:
        for episode in episodes:
            terms = {"tools": episode["tools"], "policy": episode["policy"]}
            if not take({"messages": episode["clean"], "max_tokens": MAX_TOKENS, **terms}).passes:
                raise SystemExit("a turn made no pass")

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(FOLDER)
    model: Any = transformers.DiffusionGemmaForBlockDiffusion.from_pretrained(
        FOLDER, dtype="float32"
    )

    def theirs(_: int) -> None:
        for line in lines:
            episode = json.loads(line)
            function = episode["clean"][1]["tool_calls"][0]["function"]
            function["arguments"] = json.loads(function["arguments"])
            prompt = tokenizer.apply_chat_template(
                episode["clean"],
                tools=episode["tools"],
                add_generation_prompt=True,
                return_tensors="pt",
            )
            model.generate(prompt["input_ids"], max_new_tokens=MAX_TOKENS)

    peer = bench.fastest(theirs) / TURNS
    with interfaces.server(bench, FOLDER, "auto") as (take, _):
        for through, how, goal in [
            ("server", take, 2),
            ("Python", interfaces.python(FOLDER, "auto"), 2),
            ("transformers adapter", interfaces.adapter(model, tokenizer), None),
        ]:
            seconds = bench.fastest(partial(ours, how)) / TURNS
            yield speed_row("pocket-gemma turn", through, seconds, "transformers f32", peer, goal)
