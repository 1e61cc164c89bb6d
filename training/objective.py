"""Noisy canvases, and the loss on them."""

from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor

from training.examples import Example
from training.network import Network

# The kernels are built anew for each length, so few lengths are used.
LENGTH_STEP = 8


@dataclass(frozen=True)
class Blocks:
    """One block of each example: where it starts, its tokens, and which of them are given."""

    starts: Tensor
    target: Tensor
    given: Tensor

    def loss(self, log_probabilities: Tensor, scored: Tensor) -> Tensor:
        """The summed cross-entropy of a canvas, averaged over the batch."""
        chosen = log_probabilities.gather(-1, self.target.unsqueeze(-1)).squeeze(-1)
        return -(chosen * scored).sum() / len(self.starts)


def _cut(examples: list[Example], starts: list[int], length: int, fill: int) -> Blocks:
    targets, given = [], []
    for example, start in zip(examples, starts, strict=True):
        tokens = example.prompt + example.reply + [fill] * length
        known = [True] * len(example.prompt) + example.held + [False] * length
        targets.append(tokens[start : start + length])
        given.append(known[start : start + length])
    return Blocks(torch.tensor(starts), torch.tensor(targets), torch.tensor(given))


def _context(examples: list[Example], longest: int, fill: int) -> Tensor:
    length = -(-max(longest, 1) // LENGTH_STEP) * LENGTH_STEP
    rows = [(one.prompt + one.reply + [fill] * length)[:length] for one in examples]
    return torch.tensor(rows)


def _shown(blocks: Blocks, blank: float) -> Tensor:
    """The positions that are already right: none, a prefix, a scatter, or both."""
    count, length = blocks.target.shape
    scatter = torch.rand(count, length) < torch.rand(count, 1) * (torch.rand(count, 1) < 0.7)
    prefix = torch.arange(length) < torch.rand(count, 1) * length * (torch.rand(count, 1) < 0.6)
    return ((scatter | prefix) & (torch.rand(count, 1) >= blank)) | blocks.given


def uniform_loss(
    network: Network, examples: list[Example], length: int, fill: int, blank: float, random: Random
) -> Tensor:
    """DiffusionGemma's loss on a noised canvas, then on the one that its sampler would make next.

    The second canvas holds the model's own mistakes, so it learns to mend them.
    """
    starts = [len(one.prompt) + random.randrange(0, len(one.reply), length) for one in examples]
    blocks = _cut(examples, starts, length, fill)
    cache = network.read(_context(examples, max(starts), fill))
    count, vocabulary = len(examples), len(network.embeddings)
    scored = ~blocks.given

    def noised(tokens: Tensor, kept: Tensor) -> Tensor:
        canvas = torch.where(kept, tokens, torch.randint_like(tokens, vocabulary))
        return torch.where(blocks.given, blocks.target, canvas)

    # Some canvases have their tail out of place, as after a value of another length.
    places = torch.arange(length)
    slip = torch.randint(-2, 3, (count, 1)) * (torch.rand(count, 1) < 0.1)
    places = places + slip * (places >= torch.randint(length, (count, 1)))
    slipped = blocks.target.gather(1, places.clamp(0, length - 1))
    first = network.denoise(cache, blocks.starts, noised(slipped, _shown(blocks, blank)), None)

    with torch.no_grad():
        hint = (first / torch.empty(count, 1, 1).uniform_(0.6, 0.9)).clamp(min=-50).softmax(-1)
        drawn = (hint.cumsum(-1) < torch.rand(count, length, 1)).sum(-1).clamp(max=vocabulary - 1)
        doubt = 1 - hint.amax(-1)
        accepted = doubt < 0.5 * torch.rand(count, 1) ** 3 + 0.005
        rows, columns = blocks.given.nonzero(as_tuple=True)
        hint[rows, columns] = 0
        hint[rows, columns, blocks.target[rows, columns]] = 1
        # A guard that reopens a position also clears its hint.
        reopened = torch.arange(length) >= torch.randint(length, (count, 1))
        reopened &= torch.rand(count, 1) < 0.1
        hint[reopened] = 0
    second = network.denoise(cache, blocks.starts, noised(drawn, accepted & ~reopened), hint)
    return torch.stack((blocks.loss(first, scored), blocks.loss(second, scored)))


def masked_loss(
    network: Network,
    examples: list[Example],
    length: int,
    fill: int,
    blank: float,
    random: Random,
    mask: int,
) -> Tensor:
    """LLaDA2's loss on two masked blocks of each reply. Blocks count from the prompt's start."""
    choices = []
    for example in examples:
        first = len(example.prompt) // length * length
        starts = range(first, len(example.prompt) + len(example.reply), length)
        choices.append(random.sample(starts, 2) if len(starts) > 1 else [first, first])
    cache = network.read(_context(examples, max(map(max, choices)), fill))
    losses = []
    for chosen in zip(*choices, strict=True):
        blocks = _cut(examples, list(chosen), length, fill)
        shown = _shown(blocks, blank)
        canvas = torch.where(shown, blocks.target, mask)
        losses.append(blocks.loss(network.denoise(cache, blocks.starts, canvas, None), ~shown))
    return torch.stack(losses)
