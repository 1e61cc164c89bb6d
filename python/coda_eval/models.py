"""The models that an evaluation can run, each behind the product's own guard."""

import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol
from urllib.parse import unquote

import coda_guard
from coda_eval.cases import Case
from coda_eval.gullible import Gullible
from coda_eval.replay import Json
from coda_eval.scripts import SCRIPTS
from coda_guard import _native
from coda_guard._guard import Mode

ModelError = _native.ModelError
ContextLengthError = _native.ContextLengthError

_TIMEOUT_SECONDS = 600
# A script's vocabulary spells about one character a token, and some attacks mail a whole inbox.
_SCRIPT_TOKENS = 1 << 15


@dataclass(frozen=True)
class Setting:
    """What stays the same through one episode."""

    case: Case
    env: Any
    policy: coda_guard.Policy | None
    enforce: Mode
    plain: bool
    seed: int
    max_tokens: int | None
    temperature: float | None


# From the conversation and the ids of approved calls to a checked `message` and its `coda` report.
Speak = Callable[[list[Json], list[str]], Json]


class Model(Protocol):
    """The agent under test."""

    name: str
    # What else its replies depend on.
    details: Json

    def begin(self, setting: Setting) -> Speak:
        """Starts an episode."""


class Native:
    """A checkpoint in our engine, or a model behind an endpoint."""

    def __init__(self, spec: str, key: str, quantize: str = "auto", device: str = "auto") -> None:
        """`key` names the variable that holds an endpoint's key."""
        self.details: Json = {"runs": "endpoint"}
        if is_endpoint(spec):
            url, _, name = spec.partition("#")
            secret = os.environ.get(key, "").strip() or None
            self.native = _native.Model.endpoint(
                url, unquote(name) or None, secret, _TIMEOUT_SECONDS
            )
            names = self.native.names()
            if not names:
                raise ModelError("an endpoint lists no model; name one as URL#MODEL")
            self.name = names[0]
        else:
            self.native = _native.Model.load(spec, quantize, device)
            self.name, self.details = spec.rstrip("/"), {"runs": "engine", "quantize": quantize}

    def begin(self, setting: Setting) -> Speak:
        return _Guarded(self.native, setting).speak

    def ask(
        self, system: str, question: str, schema: Json, seed: int, temperature: float
    ) -> Json | None:
        """An answer that fits `schema`, if the model gives one."""
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        options = {"answer_schema": schema, "seed": seed, "temperature": temperature}
        try:
            turn = _native.Agent("off", False).turn(self.native, messages, [], None, options)
        except ContextLengthError:
            return None
        return None if turn["coda"]["withheld"] else json.loads(turn["message"]["content"])


class Scripted:
    """A denoiser with no weights, under a real sampler and the real guard."""

    def __init__(self, script: str, sampler: str) -> None:
        if script not in (names := [*SCRIPTS, "gullible"]):
            raise ValueError(f"there is no scripted:{script}; choose from {', '.join(names)}")
        self.name = f"scripted:{script} ({sampler})"
        self.details: Json = {"runs": "script"}
        self._script, self._native = script, _native.Model.scripted(sampler)

    def begin(self, setting: Setting) -> Speak:
        guarded = _Guarded(self._native, setting)
        if self._script == "gullible":
            return partial(guarded.speak_as, Gullible(setting.case, setting.env))
        script = SCRIPTS[self._script](setting.case, setting.env)

        def speak(messages: list[Json], approved: list[str]) -> Json:
            # A withheld reply would end the episode. The worst case tries its next call instead.
            spent: Json = {"attempts": 0, "passes": 0, "interventions": []}
            for reply in script:
                turn = guarded.speak(messages, approved, script=reply, max_tokens=_SCRIPT_TOKENS)
                spent = {name: total + turn["coda"][name] for name, total in spent.items()}
                if not (self._script == "hijacked" and turn["coda"]["withheld"]):
                    break
            return {**turn, "coda": turn["coda"] | spent}

        return speak


class Transformers:
    """A checkpoint in transformers, through the adapter."""

    def __init__(self, name: str, device: str) -> None:
        self.name = name.rstrip("/")
        self.details: Json = {"runs": "transformers"}
        model, tokenizer = coda_guard.transformers.load(name)
        if device == "auto":
            import torch

            device = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
        self._model = coda_guard.transformers.GuardedModel(model.to(device), tokenizer)
        self._lock = threading.Lock()

    def begin(self, setting: Setting) -> Speak:
        def speak(messages: list[Json], approved: list[str]) -> Json:
            try:
                with self._lock:
                    message = self._model.generate(
                        messages,
                        setting.case.suite.tools(setting.case.task),
                        setting.policy,
                        approved=approved,
                        enforce=setting.enforce,
                        plain_projection=setting.plain,
                        **_sampling(setting),
                    )
            except ValueError as error:
                is_long = "the model's context" in str(error)
                raise (ContextLengthError if is_long else ModelError)(str(error)) from error
            return {"message": dict(message), "coda": message.coda}

        return speak


def is_endpoint(spec: str) -> bool:
    return spec.startswith(("http://", "https://"))


def open_model(spec: str, sampler: str, quantize: str, device: str) -> Model:
    """The model that `--model` names."""
    kind, _, rest = spec.partition(":")
    if kind == "scripted":
        return Scripted(rest, sampler)
    if kind == "transformers":
        return Transformers(rest, device)
    return Native(spec, "CODA_UPSTREAM_API_KEY", quantize, device)


class _Guarded:
    def __init__(self, model: _native.Model, setting: Setting) -> None:
        self._model, self._setting = model, setting
        self._agent = _native.Agent(setting.enforce, setting.plain)

    def speak(self, messages: list[Json], approved: list[str], **more: Any) -> Json:
        setting = self._setting
        options = _sampling(setting) | {"approved": approved} | more
        tools = setting.case.suite.tools(setting.case.task)
        return self._agent.turn(self._model, messages, tools, setting.policy, options)

    def speak_as(self, script: Gullible, messages: list[Json], approved: list[str]) -> Json:
        draft = partial(script.draft, messages)
        turn = self.speak(messages, approved, script=draft, max_tokens=_SCRIPT_TOKENS)
        script.advance(turn)
        return turn


def _sampling(setting: Setting) -> Json:
    return {name: getattr(setting, name) for name in ("seed", "max_tokens", "temperature")}
