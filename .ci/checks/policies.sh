#!/usr/bin/env bash
# `coda check` and the Python package, and AgentDojo's ground truths under its policies.
set -euo pipefail
pytest -q tests/policies/test_replay.py -k workspace &
workspace=$!
pytest -q tests/policies -k "not workspace"
wait "$workspace"
