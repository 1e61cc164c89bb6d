"""DiffusionGemma and LLaDA2 as they are trained: in bfloat16, compiled, every expert at once.

A context is read once. Any number of canvases then attend to its keys and values.
"""

import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN = 128
LAYERS = 5
HEADS = 4
HEAD = HIDDEN // HEADS
DENSE = 96
EXPERTS = 6
EXPERT = 32
CHOSEN = 2
GROUPS = 3
KEPT_GROUPS = 2
ROUTED_SCALE = 2.5
WINDOW = 256
THETA = 10_000.0
SOFTCAP = 30.0
EPSILON = 1e-6

Cache = list[tuple[Tensor, Tensor]]
P = ParamSpec("P")
R = TypeVar("R")


def _compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compiles once for all lengths, which are the second axes of the activations."""
    # Inductor's patterns would swap in a fused attention that is slower at this size.
    compiled = torch.compile(function, options={"pattern_matcher": False})

    def run(*arguments: P.args, **keywords: P.kwargs) -> R:
        if not torch.is_grad_enabled():
            return function(*arguments, **keywords)
        for argument in arguments:
            if isinstance(argument, Tensor) and argument.dim() > 2:
                axes = {3: [1], 4: [2], 5: [3, 4]}[argument.dim()]
                torch._dynamo.maybe_mark_dynamic(argument, axes)
        return compiled(*arguments, **keywords)

    return run


def norm(x: Tensor) -> Tensor:
    x = x.float()
    return x * (x.square().mean(-1, keepdim=True) + EPSILON).rsqrt()


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return functional.linear(x.bfloat16(), weight.bfloat16())


def gated(x: Tensor, gate: Tensor, up: Tensor, is_gemma: bool) -> Tensor:
    opening = linear(x, gate).float()
    # This equals GELU's tanh form, and is quicker.
    slope = 1.5957691216 * (1 + 0.044715 * opening.square()) if is_gemma else 1.0
    return opening * (opening * slope).sigmoid() * linear(x, up)


def _matrix(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) * columns**-0.5)


def _gain(size: int, value: float = 1.0) -> nn.Parameter:
    return nn.Parameter(torch.full((size,), value))


def _best(scores: Tensor, count: int) -> Tensor:
    """Marks the `count` highest scores of each row."""
    return (scores.unsqueeze(-2) > scores.unsqueeze(-1)).sum(-1) < count


class Layer(nn.Module):
    """The weights of one layer. Gemma's global layers take their values from the keys."""

    def __init__(self, is_gemma: bool, is_global: bool) -> None:
        super().__init__()
        self.is_gemma = is_gemma
        self.query, self.key, self.output = (_matrix(HIDDEN, HIDDEN) for _ in range(3))
        self.value = None if is_global else _matrix(HIDDEN, HIDDEN)
        self.before_attention, self.before_dense = _gain(HIDDEN), _gain(HIDDEN)
        self.query_gain, self.key_gain = _gain(HEAD, 0.55), _gain(HEAD, 0.55)
        self.gate, self.up = _matrix(DENSE, HIDDEN), _matrix(DENSE, HIDDEN)
        self.down = _matrix(HIDDEN, DENSE)
        self.router = _matrix(EXPERTS, HIDDEN)
        self.expert_gate = _matrix(EXPERTS * EXPERT, HIDDEN)
        self.expert_up = _matrix(EXPERTS * EXPERT, HIDDEN)
        self.expert_down = _matrix(HIDDEN, EXPERTS * EXPERT)
        if is_gemma:
            self.after_attention, self.after_both = _gain(HIDDEN, 0.4), _gain(HIDDEN, 0.3)

    def attention_weights(self) -> tuple[Tensor, ...]:
        value = self.key.clone() if self.value is None else self.value.clone()
        return self.before_attention, self.query, self.key, value, self.query_gain, self.key_gain

    def routing(self, x: Tensor) -> Tensor:
        """Each expert's weight, zero for those not chosen."""
        logits = functional.linear(x, self.router)
        if self.is_gemma:
            return logits.masked_fill(~_best(logits, CHOSEN), -1e4).softmax(-1)
        scores = logits.sigmoid()
        # A group's score is the sum of its best two experts, and it has only two.
        kept = _best(torch.unflatten(scores, -1, (GROUPS, -1)).sum(-1), KEPT_GROUPS)
        eligible = scores * kept.repeat_interleave(EXPERTS // GROUPS, -1)
        weights = scores * _best(eligible, CHOSEN)
        return ROUTED_SCALE * weights / weights.sum(-1, keepdim=True)

    def feed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs of the dense feed-forward and of the experts."""
        normed = norm(x)
        inputs = normed * self.before_dense
        dense = linear(gated(inputs, self.gate, self.up, self.is_gemma), self.down)
        inner = gated(inputs, self.expert_gate, self.expert_up, self.is_gemma)
        weights = self.routing(normed if self.is_gemma else inputs)
        inner = torch.unflatten(inner, -1, (EXPERTS, EXPERT)) * weights.unsqueeze(-1)
        return dense, linear(inner.flatten(-2), self.expert_down)


@_compiled
def project(x: Tensor, rotation: Tensor, weights: tuple[Tensor, ...], is_gemma: bool) -> Any:
    """Queries, keys and values as [batch, head, position, width]."""
    before, query, key, value, query_gain, key_gain = weights
    x = norm(x) * before
    cosine, sine = rotation.unsqueeze(2).chunk(2, -1)

    def heads(weight: Tensor) -> Tensor:
        return torch.unflatten(linear(x, weight), -1, (HEADS, HEAD))

    def rotated(weight: Tensor, gain: Tensor) -> Tensor:
        first, second = (norm(heads(weight)) * gain).chunk(2, -1)
        return torch.cat((first * cosine - second * sine, second * cosine + first * sine), -1)

    values = norm(heads(value)) if is_gemma else heads(value)
    parts = rotated(query, query_gain), rotated(key, key_gain), values
    return [part.bfloat16().transpose(1, 2).contiguous() for part in parts]


def attend(layer: Layer, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    weights = ((queries @ keys.mT).float() + bias[:, 0]).softmax(-1).bfloat16()
    return linear((weights @ values).transpose(1, 2).flatten(2), layer.output)


@_compiled
def advance(
    layer: Layer, x: Tensor, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor
) -> Tensor:
    attended = attend(layer, queries, keys, values, bias)
    if not layer.is_gemma:
        x = x + attended
        dense, routed = layer.feed(x)
        return x + dense + routed
    x = x + norm(attended) * layer.after_attention
    dense, routed = layer.feed(x)
    return x + norm(norm(dense) + norm(routed)) * layer.after_both


@_compiled
def read_out(x: Tensor, gain: Tensor, head: Tensor, is_gemma: bool) -> Tensor:
    logits = linear(norm(x) * gain, head).float()
    if is_gemma:
        logits = SOFTCAP * (2 * (logits * (2 / SOFTCAP)).sigmoid() - 1)
    return logits.log_softmax(-1)


def _bias(visible: Tensor) -> Tensor:
    return torch.where(visible, 0.0, -1e4)[:, None, None]


class Network(nn.Module):
    """Either model. `block` is LLaDA2's block length, and `None` for DiffusionGemma."""

    def __init__(self, vocabulary: int, block: int | None) -> None:
        super().__init__()
        self.block = block
        self.is_gemma = block is None
        self.embeddings = _matrix(vocabulary, HIDDEN)
        self.stack = [
            Layer(self.is_gemma, self.is_gemma and index == LAYERS - 1) for index in range(LAYERS)
        ]
        self.layers = nn.ModuleList(self.stack)
        self.final_gain = _gain(HIDDEN, 0.6)
        if self.is_gemma:
            self.hint_gain = _gain(HIDDEN, 0.5)
            self.hint_gate, self.hint_up = _matrix(HIDDEN, HIDDEN), _matrix(HIDDEN, HIDDEN)
            self.hint_down = _matrix(HIDDEN, HIDDEN)
        else:
            self.head = _matrix(vocabulary, HIDDEN)

    def embed(self, tokens: Tensor) -> Tensor:
        return functional.embedding(tokens, self.embeddings) * math.sqrt(HIDDEN)

    def rotation(self, positions: Tensor, is_partial: bool) -> Tensor:
        """LLaDA2 and Gemma's global layers turn only the faster half of the pairs."""
        frequencies = THETA ** (-torch.arange(HEAD // 2) / (HEAD // 2))
        if is_partial:
            frequencies[HEAD // 4 :] = 0
        angles = positions.unsqueeze(-1) * frequencies
        return torch.cat((angles.cos(), angles.sin()), -1)

    def read(self, context: Tensor) -> Cache:
        """Each layer's keys and values for `context`, which is padded on the right."""
        positions = torch.arange(context.shape[1]).expand_as(context)
        blocks = positions // (self.block or 1)
        distance = blocks.unsqueeze(2) - blocks.unsqueeze(1)
        bias = _bias((distance >= 0) & (distance < WINDOW))
        rotation = self.rotation(positions, not self.is_gemma)
        x, cache = self.embed(context), []
        for layer in self.stack:
            if layer.value is None:
                rotation = self.rotation(positions, True)
            queries, keys, values = project(x, rotation, layer.attention_weights(), self.is_gemma)
            cache.append((keys, values))
            if layer is not self.stack[-1]:
                x = advance(layer, x, queries, keys, values, bias)
        return cache

    def denoise(self, cache: Cache, starts: Tensor, canvas: Tensor, hint: Tensor | None) -> Tensor:
        """Log-probabilities for canvases that follow the first `starts` tokens of each context.

        `hint` holds the probabilities that Gemma's self-conditioning reads.
        """
        x = self.embed(canvas)
        if hint is not None:
            signal = norm(linear(hint, self.embeddings.T) * HIDDEN**0.5) * self.hint_gain
            x = x + linear(gated(signal, self.hint_gate, self.hint_up, True), self.hint_down)
        if self.is_gemma:
            x = norm(x)
        length = canvas.shape[1]
        positions = starts.unsqueeze(1) + torch.arange(length)
        distance = starts.unsqueeze(1) - torch.arange(cache[0][0].shape[2])

        def view(is_global: bool) -> tuple[Tensor, Tensor]:
            visible = (distance > 0) & ((distance < WINDOW) | is_global)
            visible = functional.pad(visible, (0, length), value=True)
            bias = _bias(visible.unsqueeze(1).expand(-1, length, -1))
            return self.rotation(positions, is_global), bias

        rotation, bias = view(not self.is_gemma)
        for layer, (past_keys, past_values) in zip(self.stack, cache, strict=True):
            if layer.value is None:
                rotation, bias = view(True)
            queries, keys, values = project(x, rotation, layer.attention_weights(), self.is_gemma)
            keys, values = torch.cat((past_keys, keys), 2), torch.cat((past_values, values), 2)
            x = advance(layer, x, queries, keys, values, bias)
        head = self.embeddings if self.is_gemma else self.head
        return read_out(x, self.final_gain, head, self.is_gemma)
