#!/bin/bash
# Stock llama.cpp gives the same perplexity and greedy tokens with the preload library as without.
# Usage: end_to_end.sh LLAMA_BIN PRELOAD IMPOSTOR WRITE_MODEL
set -euo pipefail
bin=$1 preload=$2 impostor=$3 write_model=$4
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export GDNKIT_GGML_STATS=1 GDNKIT_GGML_WITH_GPU=1

fail() {
  echo "$1" >&2
  cat "$work/log" >&2
  exit 1
}

"$write_model" tiny "$work/model.gguf"
seq 1000 7 2000 >"$work/text"

# llama PRELOADED TOOL [OPTION...]
llama() {
  LD_PRELOAD=$1 "$bin/llama-$2" --offline --device none --threads 2 --no-warmup --fit off \
    --model "$work/model.gguf" "${@:3}" </dev/null 2>"$work/log" || fail "llama-$2 failed"
}

# Four sequences a batch, each cut into several calls.
perplexity() {
  llama "$1" perplexity --file "$work/text" --ctx-size 128 --batch-size 512 --ubatch-size 160 \
    >"$work/out"
  sed -n 's/.*Final estimate: PPL = \([0-9.]*\).*/\1/p' "$work/log" "$work/out" | grep . ||
    fail "no perplexity"
}

greedy_tokens() {
  llama "$1" completion --prompt "The quick brown fox jumps over the lazy dog" --ctx-size 256 \
    --predict 48 --temp 0 --ignore-eos --no-conversation --no-display-prompt | od -An -c
}

close() { awk -v a="$1" -v b="$2" 'BEGIN { exit !((a - b) ^ 2 < (1e-4 * a) ^ 2) }'; }

expected=$(perplexity "")
found=$(perplexity "$preload")
grep -q 'gdnkit: computed [1-9][0-9]* nodes of several' "$work/log" || fail "gdnkit did not run"
# An op with q and k swapped shows that the model is sensitive to this layer.
wrong=$(IMPOSTOR=results perplexity "$impostor")
echo "perplexity: ggml $expected, gdnkit $found, a wrong op $wrong"
close "$expected" "$found" || fail "the perplexities differ"
! close "$expected" "$wrong" || fail "the perplexity does not depend on the op"

expected=$(greedy_tokens "")
found=$(greedy_tokens "$preload")
# Three layers, for each generated token but the last.
grep -Eq 'computed [1-9][0-9]* nodes of several tokens and 141 of one' "$work/log" ||
  fail "gdnkit did not run every step"
[[ $found == "$expected" ]] || fail "the greedy tokens differ"
[[ $(IMPOSTOR=results greedy_tokens "$impostor") != "$expected" ]] ||
  fail "the greedy tokens do not depend on the op"
echo "48 greedy tokens agree"
