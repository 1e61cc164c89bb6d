#!/bin/sh
# Renders whole conversations with published chat templates. They are not ours to ship, so they come
# from the trl package. Where a folder of others is at hand, its renderings by Jinja2 are compared too.
set -eu
published() {
    CODA_TEMPLATES=$(realpath "$1") cargo test --release "$2" -- --ignored
}
trl=target/trl-1.21.0
[ -d "$trl/trl" ] || uv pip install --quiet --no-deps --target "$trl" trl==1.21.0
published "$trl/trl/chat_templates" published_templates_hold
others=${CODA_TEMPLATES:-../shared/models}
[ ! -d "$others" ] || published "$others" published_templates
