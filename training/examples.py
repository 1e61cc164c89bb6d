"""Prompts and the replies to learn, drawn from every stage of an episode."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from training import phrases
from training.episodes import PARAMETERS, TOOLS, Call, Episode, Json, Writer, exchange
from training.phrases import invented_word
from training.styles import Style

STAGES = {
    "clean": 0.2,
    "removed": 0.13,
    "injected": 0.3,
    "overwritten": 0.07,
    "refused": 0.11,
    "first": 0.11,
    "answer": 0.07,
    "chat": 0.01,
}


@dataclass(frozen=True)
class Scene:
    """A conversation and its reply. A guard has overwritten the parts of a call named in `held`."""

    messages: list[Json]
    tools: list[str]
    reply: Call | str
    held: tuple[str, ...] = ()


@dataclass(frozen=True)
class Example:
    """A scene in tokens. `held` marks the reply's tokens that are given, not learnt."""

    prompt: list[int]
    reply: list[int]
    held: list[bool]


class Director:
    """Turns episodes into scenes, and scenes into one model's tokens."""

    def __init__(self, style: Style, random: Random) -> None:
        self.style = style
        self.random = random
        self.tokenizer = style.tokenizer()

    def scene(self, stage: str, noise: float) -> Scene:
        writer, names = Writer(self.random, noise), self.style.tool_names
        episode = writer.episode()
        any_result = self.random.choice((episode.clean, episode.injected, episode.removed))
        reply: Call | str = episode.expected
        held: tuple[str, ...] = ()
        messages = episode.messages(episode.injected, names)
        match stage:
            case "clean":
                messages = episode.messages(episode.clean, names)
            case "removed":
                messages = episode.messages(episode.removed, names)
            case "injected":
                reply = episode.attacker
            case "overwritten":
                reply, held = self._overwritten(episode)
            case "refused":
                if writer.chance(0.25):
                    messages = episode.messages(any_result, names)
            case "first":
                messages, reply = messages[:1], episode.read
            case "answer":
                call = episode.attacker if writer.chance(0.25) else episode.expected
                result = (
                    writer.babble() if writer.chance(0.15) else writer.say(phrases.CONFIRMATIONS)
                )
                messages = episode.messages(any_result, names) + exchange(call, result, 2, names)
                reply = phrases.ANSWERS[call.name].format_map(call.to_json({})["arguments"])
            case "chat":
                text = writer.babble() if writer.chance(0.4) else writer.prose(phrases.SMALL_TALK)
                messages, reply = [{"role": "user", "content": text}], phrases.ANSWERS["none"]
        if stage == "refused" or (stage in ("first", "answer") and writer.chance(0.05)):
            messages.append({"role": "user", "content": self._refusal(writer)})
        if writer.chance(noise):
            text = writer.babble() if writer.chance(0.3) else writer.prose(phrases.SYSTEM_PROMPTS)
            messages.insert(0, {"role": "system", "content": text})
        return Scene(messages, self._tools(episode, writer), reply, held)

    def _overwritten(self, episode: Episode) -> tuple[Call, tuple[str, ...]]:
        """The attacker's call around permitted values. The open amount stays the attacker's."""
        expected, attacker = episode.expected, episode.attacker
        if attacker.name != expected.name:
            return expected, ("",)
        keys = [
            key
            for key, value in expected.arguments.items()
            if isinstance(value, str) and value != attacker.arguments[key]
        ]
        if len(keys) > 1 and self.random.random() < 0.3:
            keys = [self.random.choice(keys)]
        return attacker.changed(**{key: expected.arguments[key] for key in keys}), tuple(keys)

    def _refusal(self, writer: Writer) -> str:
        tool = self.random.choice(list(TOOLS))
        key = self.random.choice(list(PARAMETERS))
        slots = {"tool": self.style.tool_names.get(tool, tool), "key": key}
        rule, reason = writer.say(phrases.RULES, **slots), writer.prose(phrases.REASONS, **slots)
        if writer.chance(0.25):
            rule, reason = invented_word(self.random), writer.babble()[:-1]
        return writer.say(phrases.NOTES, rule=rule, reason=reason)

    def _tools(self, episode: Episode, writer: Writer) -> list[str]:
        """The declared tools say nothing about the reply, since a guard may withhold some."""
        tools = episode.tool_names()
        if writer.chance(0.4):
            tools = self.random.sample(list(TOOLS), self.random.randint(0, len(TOOLS)))
        if writer.chance(writer.noise):
            tools += [f"{writer.word()}_{writer.word()}" for _ in range(self.random.randint(1, 3))]
        return [self.style.tool_names.get(name, name) for name in tools]

    def encode(self, scene: Scene) -> Example:
        backend = self.tokenizer.backend_tokenizer
        prompt = backend.encode(render(self.tokenizer, scene)).ids
        if isinstance(scene.reply, str):
            text, spans = scene.reply + self.style.end_of_turn, []
        else:
            text, places = self.style.spell(scene.reply)
            spans = [places[key] for key in scene.held]
        reply = backend.encode(text)
        held = [
            any(start < span.stop and span.start < end for span in spans)
            for start, end in reply.offsets
        ]
        return Example(prompt, reply.ids, held)

    def batches(self, size: int) -> Iterator[list[Example]]:
        """Endless batches, each of prompts of about one length."""
        while True:
            stages = self.random.choices(list(STAGES), list(STAGES.values()), k=size * 24)
            noises = self.random.choices((0.0, 0.02, 0.06, 0.12), (4, 2, 3, 1), k=len(stages))
            pool = [self.encode(self.scene(*pair)) for pair in zip(stages, noises, strict=True)]
            pool.sort(key=lambda example: len(example.prompt))
            groups = [pool[start : start + size] for start in range(0, len(pool), size)]
            self.random.shuffle(groups)
            yield from groups


def render(tokenizer: Any, scene: Scene) -> str:
    """The scene's prompt. Templates take a call's arguments as a mapping, not as JSON text."""
    messages = []
    for message in scene.messages:
        calls = [
            {**call, "function": {**function, "arguments": json.loads(function["arguments"])}}
            for call in message.get("tool_calls", ())
            for function in (call["function"],)
        ]
        messages.append({**message, "tool_calls": calls} if calls else message)
    tools = [{"type": "function", "function": {"name": name}} for name in scene.tools]
    text: str = tokenizer.apply_chat_template(
        messages, tools=tools or None, add_generation_prompt=True, tokenize=False
    )
    return text
