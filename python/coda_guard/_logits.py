"""The guard's sparse view of one pass's logits, and writing its answer back into them."""

from collections.abc import Sequence
from typing import Any, Protocol

from coda_guard._native import Steer, log_sum_exp

# A torch tensor or a NumPy array. Neither library is imported here.
Array = Any

# Stands in for minus infinity, which SGLang's entropy turns into NaN.
IMPOSSIBLE = -1e4
# Keeps a projected row's first token its argmax, even at half precision.
_TIE_BREAK = 1e-6
# On an accelerator, waiting for an answer costs more than normalising this many rows.
_DEVICE_ROWS = 32


class Proposal(Protocol):
    """A block's distributions before temperature, for logits that are neither torch nor NumPy."""

    def log_probs(self, position: int, tokens: list[int]) -> Sequence[float]:
        """The natural logarithm of each token's probability at `position`."""

    def top(self, position: int, count: int) -> Sequence[tuple[int, float]]:
        """The `count` likeliest tokens with their log-probabilities, likeliest first."""


class Logits:
    """Answers look-ups in a `[positions, vocabulary]` array, which stays on its device."""

    def __init__(self, values: Array, tokens: Sequence[int]) -> None:
        if len(values.shape) != 2 or len(values) != len(tokens):
            raise ValueError(
                f"the logits of {len(tokens)} tokens must have the shape "
                f"[{len(tokens)}, vocabulary], not {list(values.shape)}"
            )
        self._values = values
        self._tokens = tokens
        self._is_torch = hasattr(values, "logsumexp")
        # By position: the row's log-normaliser, and the logit of its provisional token.
        self._summaries: dict[int, Sequence[float]] = {}
        self._overwritten: dict[int, Array] = {}

    def log_probs(self, position: int, tokens: list[int]) -> list[float]:
        row = self._row(position)
        # Out of range, an accelerator does not raise: it dies.
        if max(*tokens, self._tokens[position]) >= len(row):
            raise ValueError(f"the logits have {len(row)} columns, too few for this tokenizer")
        normaliser, own = self._summary(position)
        logits = [own] if tokens == [self._tokens[position]] else row[tokens].tolist()
        return [logit - normaliser for logit in logits]

    def top(self, position: int, count: int) -> list[tuple[int, float]]:
        row = self._row(position)
        count = min(count, len(row))
        best = row.topk(count).indices if self._is_torch else row.argpartition(-count)[-count:]
        tokens = best.tolist()
        weights = zip(tokens, self.log_probs(position, tokens), strict=True)
        return sorted(weights, key=lambda weight: (-weight[1], weight[0]))

    def project_in_place(self, steer: Steer) -> None:
        """Projects a tensor. Look-ups still see what the denoiser proposed."""
        positions = list(steer.rows)
        if positions:
            self._overwritten = dict(zip(positions, self._values[positions], strict=True))
            write_rows(self._values, steer)

    def _row(self, position: int) -> Array:
        row = self._overwritten.get(position)
        return self._values[position] if row is None else row

    def _summary(self, position: int) -> Sequence[float]:
        if position in self._summaries:
            return self._summaries[position]
        row = self._row(position)
        if not self._is_torch:
            normaliser = log_sum_exp(row.astype("float32", copy=False).tobytes())
            self._summaries[position] = (normaliser, float(row[self._tokens[position]]))
        elif row.is_cpu or self._overwritten:
            self._summarise(position, row[None])
        else:
            self._summarise(position, self._values[position : position + _DEVICE_ROWS])
        return self._summaries[position]

    def _summarise(self, start: int, rows: Array) -> None:
        import torch

        rows = rows.float()
        tokens = torch.tensor(self._tokens[start : start + len(rows)], device=rows.device)
        own = rows.gather(1, tokens[:, None].clamp(max=rows.shape[1] - 1))[:, 0]
        self._summaries.update(enumerate(torch.stack((rows.logsumexp(1), own), 1).tolist(), start))


def project(logits: Array, steer: Steer) -> Array:
    """`logits` with the rows that `steer` replaces: a copy if there are any."""
    if not steer.rows:
        return logits
    projected = logits.clone() if hasattr(logits, "clone") else logits.copy()
    write_rows(projected, steer)
    return projected


def write_rows(logits: Array, steer: Steer) -> None:
    positions, tokens, weights = [], [], []
    for position, row in steer.rows.items():
        for rank, (token, weight) in enumerate(row):
            positions.append(position)
            tokens.append(token)
            weights.append(min(weight - row[0][1], -_TIE_BREAK) if rank else 0.0)
    if max(tokens) >= logits.shape[1]:
        raise ValueError(f"the logits have {logits.shape[1]} columns, too few for this tokenizer")
    logits[list(steer.rows)] = IMPOSSIBLE
    logits[positions, tokens] = getattr(logits, "new_tensor", list)(weights)


def argmax(logits: Array) -> list[int]:
    """The likeliest token of each row of a tensor."""
    peaks, tokens = logits.max(-1)
    found: list[int] = tokens.where(peaks.isfinite(), -1).tolist()
    if -1 in found:
        raise FloatingPointError(
            f"the model produced NaN or infinite logits at block position {found.index(-1)}"
        )
    return found
