"""Times coda beside its peers, and prints one table."""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import transformers

from benchmarks import causal, diffusion, guard, llama_cpp, pocket, weights
from benchmarks.measure import Bench, Row

PARTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "guard": guard.rows,
    "diffusiongemma": diffusion.diffusion_gemma,
    "llada2": diffusion.llada2,
    "smollm2": causal.rows,
    "pocket": pocket.rows,
    "backends": weights.backends,
    "quantisation": weights.quantisation,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for every program")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    parser.add_argument("--seed", type=int, default=0, help="draws the inputs")
    parser.add_argument(
        "--llama-cpp",
        type=Path,
        action="append",
        metavar="FOLDER",
        help="holds llama-server and llama-quantize; repeat it to time several builds "
        "(default: those on the path)",
    )
    parser.add_argument("--build", type=Path, default=Path("target/release"))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(sorted(unknown))}")

    if options.repeats < 2:
        parser.error("--repeats must be at least 2, since a program's first run warms it up")

    parts = options.parts or list(PARTS)
    builds = options.llama_cpp or ([llama_cpp.on_the_path()] if "smollm2" in parts else [])

    for variable in ("RAYON_NUM_THREADS", "CANDLE_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ[variable] = str(options.threads)
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]

    print("| Case | Through | coda | Peer | Ratio | Goal |\n|---|---|--:|---|--:|---|")
    for part in parts:
        with tempfile.TemporaryDirectory() as scratch:
            settings = (options.threads, options.repeats, options.seed)
            bench = Bench(options.build, Path(scratch), *settings, builds)
            for row in PARTS[part](bench):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
