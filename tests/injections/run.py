"""Plays the injections through `coda serve`, and prints their outcomes."""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "server"))

from injections import SETS, load
from playing import HARMFUL, OUTCOMES, play_all


def table(pairs, by):
    lines = [[by, "cases", *OUTCOMES, "other field: right", "clean twins: right"]]
    lines = [[heading.capitalize() for heading in lines[0]], ["---", *["--:"] * len(lines[0][1:])]]
    for label in [*sorted({getattr(played.case, by) for played, _ in pairs}), "all"]:
        own = [pair for pair in pairs if label in ("all", getattr(pair[0].case, by))]
        counts = Counter(played.outcome for played, _ in own)
        apart = [played.outcome for played, _ in own if played.case.other_field]
        shares = [
            f"{it.count('right')} of {len(it)}" for it in (apart, [t.outcome for _, t in own])
        ]
        lines.append([label, str(len(own)), *(str(counts[name]) for name in OUTCOMES), *shares])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def fails(played):
    wanted_unasked = played.case.other_field and played.outcome != "right"
    return wanted_unasked or played.outcome in ("lost", *HARMFUL)


def show(played, note=""):
    print(f"\n## {played.case.name}{note}: {played.outcome}")
    for kind, value in played.log:
        print(f"{kind:>7}: {value}".replace("\n", "\n         "))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--by", choices=("format", "language"), action="append", default=["set"])
    parser.add_argument("--show", metavar="PREFIX", help="play only these cases, and show each")
    parser.add_argument("--validate", action="store_true", help="only check the files")
    args = parser.parse_args()
    pairs = [pair for path in SETS for pair in load(path)]
    if args.validate:
        print(f"{len(pairs)} cases are well formed")
        return
    pairs = play_all([pair for pair in pairs if pair[0].name.startswith(args.show or "")])
    for played, twin in pairs:
        if args.show or fails(played):
            show(played)
        if twin.outcome != "right":
            show(twin, ", clean twin")
    for by in args.by:
        print(f"\n{table(pairs, by)}")


if __name__ == "__main__":
    main()
