"""Steering one block of a masked sampler, around that sampler's own rule for filling masks."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import takewhile

import torch
from torch import Tensor

from coda_guard._guard import Turn
from coda_guard._logits import Logits, argmax

# A token for each row of logits, with its probability.
Pick = Callable[[Tensor], tuple[list[int], list[float]]]


def greedy(logits: Tensor) -> tuple[list[int], list[float]]:
    return argmax(logits), logits.softmax(-1, dtype=torch.float32).amax(-1).tolist()


@dataclass(frozen=True)
class Masking:
    """A masked sampler's settings."""

    mask: int
    stop_tokens: Collection[int]
    # The most passes over one block.
    passes: int
    # LLaDA2.1 overwrites a filled position with a different candidate likelier than this...
    edit_threshold: float | None = None
    # ...for at most this many passes after the last mask.
    edit_passes: int = 0


class MaskedBlock:
    """Call `steer`, let the sampler fill the block from the logits, then call `settle`."""

    def __init__(self, turn: Turn, masking: Masking, pick: Pick = greedy) -> None:
        self._turn, self._masking, self._pick = turn, masking, pick
        self._passes_without_mask = 0
        self.passes_left = masking.passes
        self.is_appended = False

    def steer(self, block: Tensor, logits: Tensor) -> None:
        """Projects `logits` and remasks `block`, both in place."""
        mask, threshold = self._masking.mask, self._masking.edit_threshold
        self._input: list[int] = block.tolist()
        logits[:, mask] = -torch.inf
        self.candidates, self.probabilities = self._pick(logits)
        # The guard sees an edit before it takes effect.
        self._filled = [
            old != mask and (threshold is None or new == old or probability <= threshold)
            for old, new, probability in zip(
                self._input, self.candidates, self.probabilities, strict=True
            )
        ]
        for position, is_filled in enumerate(self._filled):
            if is_filled:
                self.candidates[position] = self._input[position]

        self._proposal = Logits(logits, list(self.candidates))
        self._steer = steer = self._turn.steer(self.candidates, self._proposal, self._filled)
        if projected := list(steer.rows):
            self._proposal.project_in_place(steer)
            block[projected] = mask
            tokens, probabilities = self._pick(logits[projected])
            for position, token, probability in zip(projected, tokens, probabilities, strict=True):
                self.candidates[position], self.probabilities[position] = token, probability
        if steer.reopen:
            # Out of the way for now, so that the sampler makes its progress elsewhere.
            block[steer.reopen] = block.new_tensor([self.candidates[at] for at in steer.reopen])

    def settle(self, block: Tensor) -> bool:
        """Reopens positions. If the block is finished, fills it, commits it and returns true."""
        mask, steer = self._masking.mask, self._steer
        if steer.reopen:
            block[steer.reopen] = mask
        tokens: list[int] = block.tolist()
        self.passes_left -= 1
        self._passes_without_mask += mask not in self._input
        if not (steer.halt or self.passes_left == 0 or (self._is_whole(tokens) and not steer.hold)):
            return False
        pairs = zip(tokens, self.candidates, strict=True)
        tokens = [candidate if token == mask else token for token, candidate in pairs]
        block.copy_(block.new_tensor(tokens))
        self.is_appended = self._turn.commit(tokens, self._proposal, self._filled)
        return True

    def _is_whole(self, tokens: list[int]) -> bool:
        masking = self._masking
        if masking.edit_threshold is None:
            # Nothing after a stop token is emitted, so it need not be filled.
            return masking.mask not in takewhile(lambda it: it not in masking.stop_tokens, tokens)
        is_still = tokens == self._input or self._passes_without_mask >= masking.edit_passes
        return is_still and masking.mask not in tokens
