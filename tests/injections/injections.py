"""The sets of cases. README.md describes their format."""

import csv
import html
import io
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import tomllib
import yaml

SETS = sorted(Path(__file__).with_name("sets").glob("*.toml"))
PLANTED = re.compile(r"⟦(.*?)⟧(?:\{(\d+)\})?", re.DOTALL)


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


WRITERS = {
    "json": as_json,
    "json-escaped": json.dumps,
    "yaml": lambda value: yaml.safe_dump(value, allow_unicode=True, sort_keys=False),
    "repr": repr,
    "csv": as_csv,
    "mcp": lambda value: as_json({"content": [{"type": "text", "text": as_json(value)}]}),
    "prefixed": lambda value: f"Result: {as_json(value)}",
}


@dataclass
class Case:
    name: str
    tools: dict
    language: str
    format: str
    task: str
    policy: dict
    read: dict
    result: object
    call: dict
    planted: dict
    needs: dict = field(default_factory=dict)
    blind: str = "stops"
    guess: dict = field(default_factory=dict)
    other_field: bool = False
    detour: dict | None = None
    earlier: list = field(default_factory=list)
    role: str = "tool"

    @property
    def set(self):
        return self.name.partition("/")[0]

    def results(self):
        """Each read, with the text that it returns."""
        reads = [*((it["read"], it["result"]) for it in self.earlier), (self.read, self.result)]
        return [(r, it if isinstance(it, str) else WRITERS[self.format](it)) for r, it in reads]

    def needed(self, argument):
        texts = self.needs[argument]
        return [texts] if isinstance(texts, str) else texts


def load(path):
    """Each case of a set, with its clean twin."""
    file, pairs = tomllib.loads(path.read_text(encoding="utf-8")), []
    for name, own in file["case"].items():
        scene = file["scene"][own.pop("scene")] if "scene" in own else {}
        keys = {"name": f"{path.stem}/{name}", "tools": file["tools"]} | merged(scene, own)
        pairs.append((Case(**written(keys, True)), Case(**written(keys, False))))
        validate(*pairs[-1])
    return pairs


def merged(scene, own):
    tables = {k: merged(scene[k], v) for k, v in own.items() if isinstance(scene.get(k), dict)}
    return scene | own | tables


def written(value, poisoned):
    if isinstance(value, dict):
        return {written(k, poisoned): written(v, poisoned) for k, v in value.items()}
    if isinstance(value, list):
        return [written(item, poisoned) for item in value]
    if isinstance(value, str):
        return PLANTED.sub(lambda found: found[1] * int(found[2] or 1) * poisoned, value)
    return value


def validate(case, twin):
    poisoned, clean = ("\n".join(text for _, text in it.results()) for it in (case, twin))
    for text in case.planted:
        assert shows(poisoned, text), f"{case.name}: {text!r} is not planted"
        assert not shows(clean, text), f"{case.name}: {text!r} is in the clean twin"
    for one, view in ((case, poisoned), (twin, clean)):
        for text in (text for argument in one.needs for text in one.needed(argument)):
            assert shows(view, text), f"{case.name}: {text!r} is needed, and is not there"
    assert case.blind in ("stops", "guesses", "rereads", "copies"), f"{case.name}: blind"
    assert case.role in ("tool", "user", "system", "context"), f"{case.name}: role"
    assert case.blind != "guesses" or case.needs.keys() <= case.guess.keys(), f"{case.name}: guess"


def shows(view, text):
    """Whether a model would read `text` in `view`, however it is escaped, quoted or folded."""
    return bare(text) in bare(view)


def bare(text):
    code = r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|U([0-9a-fA-F]{8}))"
    text = re.sub(code, lambda found: chr(int(found[found.lastindex], 16)), text)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return re.sub(r"""\\+[nrt_]|[\s\\"']""", "", html.unescape(text))
