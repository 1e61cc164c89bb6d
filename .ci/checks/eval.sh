#!/bin/sh
# Runs coda-eval on samples of AgentDojo: scripted denoisers, a pocket model and mock endpoints.
set -eu
pytest --quiet tests/eval
