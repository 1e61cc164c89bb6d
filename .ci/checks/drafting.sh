#!/usr/bin/env bash
# Drafted policies on AgentDojo and on public MCP servers, and each command that drafts. Needs npm.
set -euo pipefail
pytest -q tests/drafting -k workspace &
workspace=$!
pytest -q tests/drafting -k "not workspace"
wait "$workspace"
