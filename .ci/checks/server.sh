#!/bin/sh
# Drives `coda serve` with real clients, and puts it in front of llama.cpp's server.
set -eu
if ! command -v llama-server >/dev/null; then
    prefix="$PWD/target/llama.cpp"
    [ -d "$prefix" ] || micromamba create --quiet --yes --prefix "$prefix" -c conda-forge 'llama.cpp=*=cpu*'
    PATH="$PATH:$prefix/bin"
fi
pytest --quiet tests/server
