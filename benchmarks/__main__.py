"""Times coda beside its peers, and prints one table."""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import transformers

from benchmarks import causal, diffusion, guard, weights
from benchmarks.measure import Bench, Row

PARTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "guard": guard.rows,
    "diffusiongemma": diffusion.diffusion_gemma,
    "llada2": diffusion.llada2,
    "smollm2": causal.episode,
    "backends": weights.backends,
    "quantisation": weights.quantisation,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument(
        "--threads",
        type=int,
        default=1,
        help="for every program. One is timed in CPU seconds, which a busy machine hardly "
        "changes; more are timed by the clock",
    )
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts")
    parser.add_argument("--build", type=Path, default=Path("target/release"))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(sorted(unknown))}")

    for variable in ("RAYON_NUM_THREADS", "CANDLE_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ[variable] = str(options.threads)
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]

    print("| Case | coda | Peer | Ratio |\n|---|---|---|---|")
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(options.build, Path(scratch), options.threads, options.repeats)
            for row in PARTS[part](bench):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
