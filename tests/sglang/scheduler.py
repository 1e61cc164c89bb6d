"""SGLang's scheduler with no device: its own requests, algorithms and handling of results, with
stand-ins for the queue, the memory pools, the model and the HTTP server."""

import functools
import json
import uuid
from array import array
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import torch
from office import GEMMA, LLADA, Dialect
from sglang.srt.dllm.algorithm import get_algorithm
from sglang.srt.dllm.config import DllmConfig
from sglang.srt.dllm.mixin.scheduler import SchedulerDllmMixin
from sglang.srt.entrypoints.openai.protocol import (
    ChatCompletionRequest,
    ChatCompletionResponseChoice,
    ChatMessage,
)
from sglang.srt.managers.req import Req
from sglang.srt.managers.utils import GenerationBatchResult
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.sampling.sampling_params import SamplingParams
from transformers import AutoTokenizer


class Ignored:
    """Stands for the memory pools and the metrics."""

    num_generated_tokens = 0

    def __getattr__(self, name):
        return lambda *args, **kwargs: None


@functools.cache
def vocabulary(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.additional_stop_token_ids = None
    stops = json.loads((folder / "generation_config.json").read_text())["eos_token_id"]
    return Dialect(folder), tokenizer, set(stops)


class Scheduler(SchedulerDllmMixin):
    """`models` maps a request's `model` to a function from its context and block to logits."""

    def __init__(self, name, *, fdfo=True, block=32, context=4096, embeddings=None, **settings):
        self.is_gemma = name == "Gemma4Renoise"
        self.dialect, self.tokenizer, self.stops = vocabulary(GEMMA if self.is_gemma else LLADA)
        mask = -1 if self.is_gemma else self.dialect.mask
        self.dllm_config = DllmConfig(name, settings, block, mask, 8, fdfo, self.is_gemma, True)
        self.algorithm, self.block = get_algorithm(self.dllm_config), block
        text = SimpleNamespace(vocab_size=self.dialect.size)
        self.model_config = SimpleNamespace(
            context_len=context, hf_config=SimpleNamespace(text_config=text)
        )
        weight = torch.randn(self.dialect.size, 8, generator=torch.Generator().manual_seed(0))
        self.embeddings = embeddings or SimpleNamespace(weight=weight, embed_scale=1.0)
        self.model = SimpleNamespace(get_input_embeddings=lambda: self.embeddings)
        self.token_to_kv_pool_allocator = self.metrics_reporter = Ignored()
        self.request_retirer = self.output_streamer = Ignored()
        self.models, self.running, self.batch_sizes, self.passes = {}, [], [], []

    def submit(self, body, answer, rid=None):
        """Calls `answer` with a status and a body, now or after some round."""
        chat = ChatCompletionRequest(**body)
        parameters = SamplingParams(**chat.to_sampling_params(chat.stop or [], {}))
        parameters.normalize(self.tokenizer)
        parameters.verify(self.dialect.size)
        messages = json.loads(json.dumps(body["messages"]))
        for call in (call for message in messages for call in message.get("tool_calls", [])):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        prompt = self.tokenizer.apply_chat_template(
            messages, tools=body.get("tools"), add_generation_prompt=True
        )["input_ids"]
        request = Req(
            rid or uuid.uuid4().hex,
            "",
            array("q", prompt),
            parameters,
            dllm_config=self.dllm_config,
            eos_token_ids=self.stops,
            vocab_size=self.dialect.size,
        )
        request.tokenizer = self.tokenizer
        if error := self.validate_dllm_request(request):
            return answer(400, {"message": error})
        parameters = request.sampling_params
        room = self.model_config.context_len - 1 - len(request.origin_input_ids)
        parameters.max_new_tokens = min(parameters.max_new_tokens or room, room)
        request.chat, request.answer, request.prefix_len = chat, answer, 0
        request.init_next_round_input()
        self.running.append(request)

    def round(self):
        """Runs one batch: the prompts if any are unread, and else the blocks."""
        requests = [request for request in self.running if request.is_dllm_prefill()]
        is_encoding = bool(requests) and self.is_gemma
        self.batch = requests = requests or list(self.running)
        self.batch_sizes.append(len(requests))
        for request in requests:
            end = request.dllm_block_offset if is_encoding else request.prefix_len + self.block
            request.extend_end = end
        ids = [
            t for r in requests for t in r.full_untruncated_fill_ids[r.prefix_len : r.extend_end]
        ]
        batch = SimpleNamespace(
            batch_size=len(requests),
            input_ids=torch.tensor(ids),
            rids=[request.rid for request in requests],
            forward_mode=ForwardMode.EXTEND if is_encoding else ForwardMode.DLLM_EXTEND,
            dllm_prompt_mask=None,
            dllm_input_preparation_state=None,
        )
        states = [request.dllm_algo_state for request in requests] if self.algorithm.fdfo else None
        logits, tokens, accepted, states, _ = self.algorithm.run(self, batch, states)
        result = GenerationBatchResult(
            logits_output=logits,
            next_token_ids=tokens,
            accept_length_per_req_cpu=accepted,
            dllm_algo_state=states,
        )
        scheduled = MagicMock(reqs=requests, forward_mode=batch.forward_mode)
        scheduled.batch_size = lambda: len(requests)
        overlap = SimpleNamespace(launches_before_result=False)
        with patch("sglang.srt.dllm.mixin.scheduler.get_schedule", lambda: overlap):
            self.process_batch_result_dllm(scheduled, result)
        for request in requests:
            self._advance(request, is_encoding)

    def forward(self, batch, pp_proxy_tensors):
        """The model runner."""
        logits = torch.zeros(len(self.batch), self.block, self.dialect.size)
        if batch.forward_mode.is_dllm_extend():
            blocks = batch.input_ids.view(-1, self.block)
            signals = batch.dllm_input_preparation_state
            signals = blocks if signals is None else signals.view(len(blocks), self.block, -1)
            for request, rows, block, signal in zip(
                self.batch, logits, blocks, signals, strict=True
            ):
                request.last_input = block.tolist()
                context = [*request.origin_input_ids, *request.output_ids]
                if (start := len(context) - request.dllm_block_offset) < self.block:
                    rows[start:] = self.models[request.chat.model](context, block[start:], signal)
                    self.passes.append((request.rid, block.tolist(), signal.clone()))
        output = SimpleNamespace(full_logits=logits.flatten(0, 1))
        return SimpleNamespace(logits_output=output, can_run_graph=False)

    def _advance(self, request, is_encoding):
        if not request.dllm_incomplete_ids and (is_encoding or not self.is_gemma):
            cached = request.full_untruncated_fill_ids[request.prefix_len : request.extend_end]
            # The radix cache serves these states to any request with the same tokens.
            assert is_encoding or list(cached) == request.last_input
            assert self.dllm_config.mask_id not in cached
            request.prefix_len = request.extend_end
        if not request.finished():
            request.init_next_round_input()
            return
        self.running.remove(request)
        tokens = list(request.output_ids_through_stop)
        information = {k: v[: len(tokens)] for k, v in (request.customized_info or {}).items()}
        text = self.dialect.decode([token for token in tokens if token not in self.stops])
        choice = ChatCompletionResponseChoice(
            index=0,
            message=parse(text),
            finish_reason=request.finished_reason.to_json()["type"],
            meta_info=information if request.chat.return_meta_info else None,
        )
        request.answer(200, {"choices": [choice.model_dump()]})


def parse(text):
    """A whole Hermes call becomes a structured one, as under `--tool-call-parser`."""
    try:
        call = json.loads(text.removeprefix("<tool_call>").removesuffix("</tool_call>"))
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
    except (ValueError, TypeError, KeyError):
        return ChatMessage(role="assistant", content=text)
    return ChatMessage(role="assistant", tool_calls=[{"id": "theirs", "function": function}])
