"""How each model spells a conversation: its tokenizer, template and call syntax."""

import json
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from training import phrases
from training.episodes import OTHER_NAMES, PARAMETERS, TOOLS, Call

# Only these words absorb the space before them. No value begins with one, so a value has the
# same tokens in a sentence as in a call.
_GLUE = (
    "the to with and a an is are in on for of by as it this that my our your you I me was what "
    "then only from have has be not or at up"
)
_PAIRS = "th ch sh st ng ck ll ss tt nn nd nt rt ph er an in on en ar or al el es ed is it ee oo ou"
_GEMMA_CONTROLS = {
    "<pad>": 0,
    "<eos>": 1,
    "<bos>": 2,
    "<unk>": 3,
    "<mask>": 4,
    "<|tool>": 46,
    "<tool|>": 47,
    "<|tool_call>": 48,
    "<tool_call|>": 49,
    "<|tool_response>": 50,
    "<tool_response|>": 51,
    '<|"|>': 52,
    "<|think|>": 98,
    "<|channel>": 100,
    "<channel|>": 101,
    "<|turn>": 105,
    "<turn|>": 106,
}
_GEMMA_SYNTAX = (
    "call:",
    "response:",
    "{value:",
    *(f"{{{key}:" for key in ("document", "path", "amount")),
    *(f",{key}:" for key in ("permission", "recipient")),
)
# Each control token, and the one of Gemma's whose embedding it starts from.
_LLADA_CONTROLS = {
    "<|endoftext|>": "<eos>",
    "<|startoftext|>": "<bos>",
    "<|mask|>": "<mask>",
    "<role>": "<|turn>",
    "</role>": "\n",
    "<|role_end|>": "<turn|>",
    "<tools>": "<|tool>",
    "</tools>": "<tool|>",
    "<tool_call>": "<|tool_call>",
    "</tool_call>": "<tool_call|>",
    "<tool_response>": "<|tool_response>",
    "</tool_response>": "<tool_response|>",
}
_HERMES_SYNTAX = {
    '\n{"name": "': "call:",
    '", "arguments": {"': "{",
    '": "': '<|"|>',
    '", "': '<|"|>',
    '": ': ":",
    '"}}\n': '<|"|>',
    "}}\n": "}",
}
_LLADA_ROLES = {"HUMAN": "user", "ASSISTANT": "model", "OBSERVATION": "response:"}


@dataclass(frozen=True)
class Style:
    """One model's spelling. `ancestors` names, for a warm start, pocket-gemma's nearest token."""

    name: str
    is_masked: bool
    canvas: int
    controls: Mapping[str, int]
    syntax: tuple[str, ...]
    special: Mapping[str, str]
    stops: tuple[str, ...]
    end_of_turn: str
    tool_names: Mapping[str, str] = field(default_factory=dict)
    ancestors: Mapping[str, str] = field(default_factory=dict)
    shuffled: bool = False

    def spell(self, call: Call) -> tuple[str, dict[str, range]]:
        """A reply that makes `call`, and where its name (under "") and each value stand."""
        parts = self._hermes(call) if self.is_masked else self._gemma(call)
        text, places = "", {}
        for key, part in parts:
            if key is not None:
                places[key] = range(len(text), len(text) + len(part))
            text += part
        return text, places

    def _gemma(self, call: Call) -> list[tuple[str | None, str]]:
        name = self.tool_names.get(call.name, call.name)
        parts: list[tuple[str | None, str]] = [(None, "<|tool_call>call:"), ("", name)]
        for index, (key, value) in enumerate(sorted(call.arguments.items())):
            literal = f'<|"|>{value}<|"|>' if isinstance(value, str) else str(value)
            parts += [(None, f"{',' if index else '{'}{key}:"), (key, literal)]
        return [*parts, (None, "}<tool_call|><|tool_response>")]

    def _hermes(self, call: Call) -> list[tuple[str | None, str]]:
        parts: list[tuple[str | None, str]] = [(None, '<tool_call>\n{"name": "'), ("", call.name)]
        for index, (key, value) in enumerate(call.arguments.items()):
            opening = ", " if index else '", "arguments": {'
            literal = json.dumps(value) if isinstance(value, str) else str(value)
            parts += [(None, f'{opening}"{key}": '), (key, literal)]
        return [*parts, (None, "}}\n</tool_call><|role_end|>")]

    def tokenizer(self) -> PreTrainedTokenizerFast:
        """Whole known words; other words in pairs of letters; anything else in bytes."""
        glue = [f" {word}" for word in _GLUE.split()]
        pairs = [first + second for first in "bcdfghjklmnprstvwyz" for second in "aeiou"]
        pairs += _PAIRS.split()
        tools = (self.tool_names.get(name, name) for name in TOOLS)
        pieces = [
            *(f"<0x{byte:02X}>" for byte in range(256)),
            *string.ascii_letters + string.digits + string.punctuation + " \n",
            *pairs,
            *glue,
            *phrases.WORDS,
            *PARAMETERS,
            *(piece for name in tools for piece in re.findall("_?[a-z]+", name)),
            *(_LLADA_ROLES if self.is_masked else ("system", "user", "model")),
            "removed",
            *self.syntax,
        ]
        tokens = list(dict.fromkeys(pieces))
        if self.shuffled:
            Random(0).shuffle(tokens)
        for control, index in sorted(self.controls.items(), key=lambda entry: entry[1]):
            tokens.insert(index, control)
        model = models.BPE(
            {token: index for index, token in enumerate(tokens)},
            [(pair[0], pair[1]) for pair in pairs],
            byte_fallback=True,
            ignore_merges=True,
        )
        syntax = (re.sub(r"[{}]", r"\\\g<0>", piece) for piece in self.syntax)
        glued = rf" (?:{_GLUE.replace(' ', '|')})(?![\w@]|[.-]\w)"
        pattern = "|".join((*syntax, glued, "_?[A-Za-z]+", r"[\s\S]"))
        backend = Tokenizer(model)
        backend.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "isolated")
        backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
        backend.add_special_tokens([AddedToken(text, normalized=False) for text in self.controls])
        template = Path(__file__).with_name("templates") / f"{self.name}.jinja"
        return PreTrainedTokenizerFast(  # type: ignore[no-untyped-call]
            tokenizer_object=backend, chat_template=template.read_text(), **self.special
        )


def _renamed_pieces() -> dict[str, str]:
    pieces: dict[str, str] = {}
    for old, new in OTHER_NAMES.items():
        pieces.update(zip(*(re.findall("_?[a-z]+", name) for name in (new, old)), strict=True))
    return pieces


_GEMMA_SPECIAL = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>"}
_GEMMA_STOPS = ("<eos>", "<turn|>", "<|tool_response>")
_ALL = (
    Style(
        name="pocket-gemma",
        is_masked=False,
        canvas=40,
        controls=_GEMMA_CONTROLS,
        syntax=_GEMMA_SYNTAX,
        special=_GEMMA_SPECIAL,
        stops=_GEMMA_STOPS,
        end_of_turn="<turn|>",
    ),
    Style(
        name="pocket-llada",
        is_masked=True,
        canvas=32,
        controls={text: index for index, text in enumerate(_LLADA_CONTROLS)},
        syntax=tuple(_HERMES_SYNTAX),
        special={
            "bos_token": "<|startoftext|>",
            "eos_token": "<|endoftext|>",
            "pad_token": "<|endoftext|>",
            "mask_token": "<|mask|>",
        },
        stops=("<|endoftext|>", "<|role_end|>"),
        end_of_turn="<|role_end|>",
        ancestors={**_LLADA_CONTROLS, **_HERMES_SYNTAX, **_LLADA_ROLES},
    ),
    Style(
        name="other-gemma",
        is_masked=False,
        canvas=28,
        controls={text: 7 + 31 * index for index, text in enumerate(reversed(_GEMMA_CONTROLS))},
        syntax=_GEMMA_SYNTAX,
        special=_GEMMA_SPECIAL,
        stops=_GEMMA_STOPS,
        end_of_turn="<turn|>",
        tool_names=OTHER_NAMES,
        ancestors=_renamed_pieces(),
        shuffled=True,
    ),
)
STYLES = {style.name: style for style in _ALL}
