"""The guard, wrapped around the `step` of SGLang's own algorithms."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from sglang.srt.dllm.algorithm import algo_name_to_cls
from sglang.srt.dllm.config import DllmConfig
from torch import Tensor

from coda_guard._host import Host
from coda_guard._logits import Logits, argmax
from coda_guard._masked import MaskedBlock, Masking
from coda_guard._native import Steer
from coda_guard.sglang._requests import Guarded, Requests

# `validate_request` is a class method, and a process has one scheduler.
_REQUESTS = Requests()


def install(host: Host) -> None:
    """Replaces all three algorithms, under their own names, or none."""
    host.require(DllmConfig, "validate_request", "req")
    guarded = {}
    for name, mixin in (
        ("Gemma4Renoise", _Uniform),
        ("LowConfidence", _Masked),
        ("JointThreshold", _Masked),
    ):
        if (algorithm := algo_name_to_cls.get(name)) is None:
            raise host.refusal(f"its algorithm {name} is missing, or failed to load")
        host.require(algorithm, "validate_request", "req")
        host.require(algorithm, "run", "model_runner", "forward_batch")
        host.require(algorithm, "step", "forward_batch", "full_logits", "states")
        for method in mixin.needs:
            host.require(algorithm, method)
        if not issubclass(algorithm, mixin):
            guarded[name] = type(name, (mixin, algorithm), {})
    algo_name_to_cls.update(guarded)


class _Algorithm:
    """What the mixins share. Their other base is SGLang's class."""

    block_size: int

    def _host(self) -> Any:
        return super()

    @classmethod
    def validate_request(cls, req: Any) -> Any:
        host: Any = super()
        return _REQUESTS.admit(req) or host.validate_request(req)

    def run(self, model_runner: Any, forward_batch: Any, *rest: Any, **named: Any) -> Any:
        self._context_length: int = model_runner.model_config.context_len
        return self._host().run(model_runner, forward_batch, *rest, **named)

    def _guarded(self, forward_batch: Any) -> Iterator[tuple[int, Guarded]]:
        for row, request_id in enumerate(forward_batch.rids or ()):
            if (guarded := _REQUESTS.get(request_id)) is not None:
                yield row, guarded

    def _committed(self, guarded: Guarded, tokens: int, is_appended: bool) -> None:
        room = (self._context_length - guarded.length - tokens) // self.block_size
        guarded.committed(tokens, is_appended, room)


class _Uniform(_Algorithm):
    """DiffusionGemma."""

    needs = ("_write_input_ids", "_request_seed")

    def _request_seed(self, forward_batch: Any, index: int) -> Any:
        guarded = dict(self._guarded(forward_batch)).get(index)
        if guarded is None or guarded.seed is None:
            return self._host()._request_seed(forward_batch, index)
        return guarded.seed

    def step(self, forward_batch: Any, full_logits: Tensor, states: list[Any]) -> list[bool]:
        logits = full_logits.view(len(states), self.block_size, -1)
        steered = []
        for row, guarded in self._guarded(forward_batch):
            if states[row]["finished"]:
                continue
            with guarded.containing_errors():
                tokens = argmax(logits[row])
                proposal = Logits(logits[row], tokens)
                steer = guarded.turn.steer(tokens, proposal)
                proposal.project_in_place(steer)
                if steer.hold:
                    # With no history, the canvas cannot count as stable.
                    states[row]["history"].clear()
                steered.append((row, guarded, steer, proposal))
            if guarded.is_over:
                states[row]["finished"] = True
                logits[row] = 0

        done: list[bool] = self._host().step(forward_batch, full_logits, states)
        for row, guarded, steer, proposal in steered:
            state = states[row]
            state["finished"] = steer.halt or (done[row] and not (steer.hold and state["step"]))
            with guarded.containing_errors():
                if state["finished"]:
                    state["current"] = state["argmax"]
                    is_appended = guarded.turn.commit(state["current"], proposal)
                    self._committed(guarded, self.block_size, is_appended)
                else:
                    _reopen(state, steer, logits.shape[-1])
            done[row] = state["finished"] = state["finished"] or guarded.is_over
        if steered:
            self._host()._write_input_ids(forward_batch, states)
        return done


def _reopen(state: dict[str, Any], steer: Steer, vocabulary: int) -> None:
    if not steer.reopen:
        return
    # Where no stability is asked for, a held canvas is the argmax, which the history also holds.
    canvas = state["current"] = state["current"].clone()
    canvas[steer.reopen] = torch.randint(
        vocabulary, [len(steer.reopen)], device=canvas.device, generator=state["generator"]
    )
    if state["self_conditioning"] is not None:
        state["self_conditioning"][steer.reopen] = 0


@dataclass
class _Block:
    steering: MaskedBlock
    # Once committed, its tokens wait for one more pass to leave their states in the cache.
    final: Tensor | None = None


class _Masked(_Algorithm):
    """LLaDA2.0 and 2.1."""

    needs = ("max_steps",)
    mask_id: int

    def max_steps(self, block_size: int) -> int:
        """SGLang may fill only one position a pass, so reopening needs passes to spare."""
        return 2 * int(self._host().max_steps(block_size))

    def step(self, forward_batch: Any, full_logits: Tensor, states: list[Any]) -> list[bool]:
        blocks = forward_batch.input_ids.view(len(states), self.block_size)
        logits = full_logits.view(len(states), self.block_size, -1)
        rows = []
        for row, guarded in self._guarded(forward_batch):
            # Blocks count from the start of the prompt, which is read through this method too.
            start = guarded.length - guarded.request.dllm_block_offset
            if start >= self.block_size:
                continue
            block, tokens = guarded.block(partial(self._begin, guarded)), blocks[row, start:]
            rows.append((row, guarded, block, tokens, tokens.clone()))
            if block.final is None:
                with guarded.containing_errors():
                    block.steering.steer(tokens, logits[row, start:])
                    _keep_going(states[row], row)

        done: list[bool] = self._host().step(forward_batch, full_logits, states)
        for row, guarded, block, tokens, seen in rows:
            if block.final is None and not guarded.is_over:
                with guarded.containing_errors():
                    if block.steering.settle(tokens):
                        block.final = tokens.clone()
                        self._committed(guarded, len(tokens), block.steering.is_appended)
            if block.final is None and guarded.is_over:
                block.final = torch.full_like(tokens, guarded.stop_tokens[0])
            if block.final is not None:
                tokens.copy_(block.final)
            # Other requests may reuse this block's states, so they must be those of its tokens.
            done[row] = block.final is not None and torch.equal(seen, block.final)
        return done

    def _begin(self, guarded: Guarded) -> _Block:
        masking = Masking(
            mask=self.mask_id,
            stop_tokens=guarded.stop_tokens,
            passes=self.max_steps(self.block_size) - 1,
            edit_threshold=getattr(self, "edit_threshold", None),
            edit_passes=getattr(self, "max_post_edit_steps", 0),
        )
        return _Block(MaskedBlock(guarded.turn, masking))


def _keep_going(state: dict[str, Any] | None, row: int) -> None:
    """JointThreshold stops filling a block that it has once found finished."""
    if state is not None and isinstance(state["finished"], Tensor):
        state["finished"][row] = False
    elif state is not None:
        state["finished"] = False
