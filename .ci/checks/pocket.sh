#!/bin/sh
# Runs the bundled models in transformers, with no guard.
set -eu
python -m pytest -q tests/pocket
