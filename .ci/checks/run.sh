#!/bin/sh
# `coda run` on real MCP servers, the audit log and the trace page. Needs npm.
set -eu
pytest --quiet tests/run
