"""Weights between runs, and starting one model from another."""

from pathlib import Path

import torch
from torch import Tensor

from training.network import Network, attend, norm, project
from training.styles import STYLES, Style


def blank(style: Style, vocabulary: dict[str, int]) -> Network:
    return Network(len(vocabulary), style.canvas if style.is_masked else None)


def save(path: Path, style: Style, vocabulary: dict[str, int], network: Network) -> None:
    state = {"model": style.name, "vocabulary": vocabulary, "weights": network.state_dict()}
    partial = path.with_suffix(".partial")
    torch.save(state, partial)
    partial.replace(path)


def load(path: Path) -> tuple[str, dict[str, int], Network]:
    """The model's name, its vocabulary and its network."""
    state = torch.load(path)
    network = blank(STYLES[state["model"]], state["vocabulary"])
    network.load_state_dict(state["weights"])
    return state["model"], state["vocabulary"], network


@torch.no_grad()
def inherit(path: Path, style: Style, vocabulary: dict[str, int], sample: Tensor) -> Network:
    """A network that starts from the state at `path`. `sample` is a batch of prompts."""
    name, old_vocabulary, old = load(path)
    network = blank(style, vocabulary)
    ancestors = style.ancestors if name != style.name else {}
    weights = dict(old.named_parameters())
    weights.setdefault("head", old.embeddings)
    for key, weight in network.named_parameters():
        if key in ("embeddings", "head"):
            for token, index in vocabulary.items():
                row = old_vocabulary.get(ancestors.get(token, token))
                # Tokens with one ancestor must still be told apart.
                weight[index] *= 1.0 if row is None else 0.5 * (token in ancestors)
                weight[index] += 0.0 if row is None else weights[key][row]
        else:
            weight.copy_(weights.get(key, weights.get(key.replace("value", "key"), weight)))
    if old.is_gemma and not network.is_gemma:
        _fold_norms(old, network, sample)
    return network


def _fold_norms(gemma: Network, llada: Network, sample: Tensor) -> None:
    """LLaDA2 lacks the norms after Gemma's branches. Each becomes its mean scale on `sample`."""

    def scale(x: Tensor) -> Tensor:
        return x.float().square().mean(-1).sqrt().mean()

    length = sample.shape[1]
    rotation = llada.rotation(torch.arange(length).expand_as(sample), True)
    bias = torch.full((length, length), -1e4).triu(1)[None, None, None]
    x = llada.embed(sample)
    for old, new in zip(gemma.stack, llada.stack, strict=True):
        assert new.value is not None
        queries, keys, values = project(x, rotation, new.attention_weights(), False)
        new.value.data /= scale(values)
        attended = attend(new, queries, keys, values / scale(values).item(), bias)
        new.output.data *= old.after_attention[:, None] / scale(attended)
        x = x + norm(attended) * old.after_attention
        dense, routed = new.feed(x)
        both = norm(dense) + norm(routed)
        new.down.data *= old.after_both[:, None] / (scale(dense) * scale(both))
        new.expert_down.data *= old.after_both[:, None] / (scale(routed) * scale(both))
        x = x + norm(both) * old.after_both
