#!/bin/sh
# Compares the links that coda finds with those that real Markdown and HTML renderers make.
set -eu
cargo build --quiet --release --example links
npm install --prefix tests/links --silent --no-audit --no-fund --no-package-lock --ignore-scripts
node tests/links/compare.js target/release/examples/links 4000 1
