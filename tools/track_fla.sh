#!/usr/bin/env bash
# The tutorial's steps on code that is not ours: a history and a gate for flash-linear-attention's
# gated delta rule. It needs a GPU and `pip install fla-core`, whose package it copies into FOLDER.
#
#     tools/track_fla.sh FOLDER
set -euo pipefail
package=$(python -c 'import importlib.util as u; print(u.find_spec("fla").submodule_search_locations[0])')
git init -q -b main "$1"
cd "$1"
cp -r "$package" fla
echo __pycache__ > .gitignore
set -x

# Record it. Under `--sources`, the peer `fla` is this repository's code.
attnbench init --sources .
cat > configs/attention.yaml <<'SWEEP'
matrix: {op: gated-delta, impl: fla, heads: 32, key_heads: 16, d: 128, requests: q8k}
measure: {timeout: 600}
SWEEP
git add . && git commit -qm "Set up attnbench"
asv run

# Catch a slowdown: a needless copy of V.
sed -i "s/^    chunk_size = kwargs.pop('chunk_size', 64)$/&\n    v = v.clone()/" fla/ops/gated_delta_rule/chunk.py
attnbench gate --base HEAD && verdict=0 || verdict=$?

# See the history.
git commit -qam "Copy V"
asv run
attnbench history
asv publish
[ "$verdict" = 1 ] # the gate was red
