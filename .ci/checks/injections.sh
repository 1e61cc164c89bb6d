#!/bin/sh
# Puts `coda serve` in front of a script that obeys every planted instruction that it can see.
set -eu
pytest --quiet tests/injections
