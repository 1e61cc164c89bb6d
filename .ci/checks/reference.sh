#!/bin/sh
# Compares every model family and sampler with PyTorch on random weights, on both backends.
set -eu
cargo build --release --example trace
python -m pytest -q tests/reference
