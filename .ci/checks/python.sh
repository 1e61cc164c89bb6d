#!/bin/sh
# The installed Python package: its command, the step-level guard and the transformers adapter.
set -eu
python -m pytest -q tests/python
