#!/bin/sh
# Renders published chat templates and compares them with Jinja2's output. The templates are not
# ours to ship, so the check runs only where a folder of them is at hand.
set -eu
templates=${CODA_TEMPLATES:-../shared/models}
if [ ! -d "$templates" ]; then
    echo "skipped: no published templates in $templates"
    exit 0
fi
CODA_TEMPLATES=$(realpath "$templates") cargo test --release --lib published_templates -- --ignored
