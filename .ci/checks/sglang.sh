#!/usr/bin/env bash
# Runs the SGLang plug-in on SGLang's own algorithms. SGLang pins another transformers, so it gets
# a folder of its own; it borrows torch from the environment, and goes without its GPU packages.
set -euo pipefail
packages="$PWD/target/sglang"
uv pip install --quiet --target "$packages" --no-deps sglang==1.0.1
uv pip install --quiet --target "$packages" --excludes <(echo torch) -r tests/sglang/requirements.txt
PYTHONPATH="$packages" python -m pytest -q -W ignore tests/sglang
