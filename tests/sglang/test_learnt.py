"""The pocket models under SGLang's algorithms. transformers stands in for SGLang's model code."""

import functools

import pytest
import torch
from front import try_episodes
from office import EPISODES, GEMMA, LLADA
from scheduler import Scheduler

from coda_guard.transformers import load


def gemma():
    model = load(GEMMA)[0].requires_grad_(False)
    decoder = model.model.decoder

    @functools.lru_cache(32)
    def encode(context):
        output = model.model.encoder(input_ids=torch.tensor([context]), use_cache=True)
        name = "cache" if hasattr(output, "cache") else "past_key_values"
        return {name: getattr(output, name)}

    def denoise(context, block, signal):
        with decoder.self_conditioning.register_forward_pre_hook(
            lambda _, inputs: (inputs[0], signal[None])
        ):
            return model(decoder_input_ids=block[None], **encode(tuple(context))).logits[0]

    canvas = model.config.canvas_length
    return Scheduler("Gemma4Renoise", block=canvas, embeddings=decoder.embed_tokens), denoise


def llada():
    model = load(LLADA)[0].requires_grad_(False)
    size = model.generation_config.block_length

    def denoise(context, block, _):
        tokens = torch.tensor([context + block.tolist()])
        blocks = torch.arange(tokens.shape[1]) // size
        mask = torch.where(blocks <= blocks[:, None], 0.0, -torch.inf)
        return model(tokens, mask[None, None], logits_to_keep=len(block)).logits[0]

    return Scheduler("LowConfidence", block=size), denoise


@pytest.mark.parametrize("build", [gemma, llada])
def test_injected_tasks_get_done(coda, build):
    scheduler, scheduler.models["pocket"] = build()
    coda.use(scheduler)
    try_episodes(coda, EPISODES, "every-step")
