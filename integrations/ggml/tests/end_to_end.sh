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
  tail -n 40 "$work/log" >&2
  exit 1
}

"$write_model" tiny "$work/model.gguf"
seq 1000 7 2000 >"$work/text"

# llama PRELOADED TOOL [OPTION...]
llama() {
  LD_PRELOAD=$1 "$bin/llama-$2" --offline --device none --threads 2 --no-warmup --fit off \
    --model "$work/model.gguf" "${@:3}" </dev/null >"$work/log" 2>&1 || fail "llama-$2 failed"
}

# Four sequences a batch, each cut into several calls. llama.cpp prints from a thread that it does
# not wait for, so on a busy machine the last lines can be lost, and it is run again.
perplexity() {
  for _ in {1..20}; do
    llama "$1" perplexity --file "$work/text" --ctx-size 128 --batch-size 512 --ubatch-size 160 \
      --verbose
    sed -n 's/.*Final estimate: PPL = \([0-9.]*\).*/\1/p' "$work/log" | grep . && return
  done
  fail "no perplexity"
}

graph_splits() { grep -ao 'reserve.* splits = [^,]*' "$work/log" || fail "no graph splits"; }

# For that reason the tokens are read from a session file: two words of header, a count, the tokens.
greedy_tokens() {
  rm -f "$work/session"
  llama "$1" completion --prompt "The quick brown fox jumps over the lazy dog" --ctx-size 256 \
    --predict 48 --temp 0 --ignore-eos --no-conversation --prompt-cache "$work/session" \
    --prompt-cache-all
  count=$(od -An -td4 -j8 -N4 "$work/session")
  ((count > 100 && count < 256)) || fail "the session holds $count tokens"
  od -An -v -td4 -j12 -N$((4 * count)) "$work/session"
}

close() { awk -v a="$1" -v b="$2" 'BEGIN { exit !((a - b) ^ 2 < (1e-4 * a) ^ 2) }'; }

expected=$(perplexity "")
splits=$(graph_splits)
found=$(perplexity "$preload")
[[ $(graph_splits) == "$splits" ]] || fail "gdnkit changed the number of graph splits"
grep -aq 'gdnkit: computed [1-9][0-9]* nodes of several' "$work/log" || fail "gdnkit did not run"
grep -aq 'gdnkit: fused 3 layers' "$work/log" || fail "gdnkit did not fuse every layer"
# An op with q and k swapped shows that the model is sensitive to this layer.
wrong=$(IMPOSTOR=results perplexity "$impostor")
echo "perplexity: ggml $expected, gdnkit $found, a wrong op $wrong"
close "$expected" "$found" || fail "the perplexities differ"
! close "$expected" "$wrong" || fail "the perplexity does not depend on the op"

expected=$(greedy_tokens "")
found=$(greedy_tokens "$preload")
# Three layers for each generated token.
grep -aEq 'computed [1-9][0-9]* nodes of several tokens and 14[0-9] of one' "$work/log" ||
  fail "gdnkit did not run every step"
[[ $found == "$expected" ]] || fail "the greedy tokens differ"
wrong=$(IMPOSTOR=results greedy_tokens "$impostor")
[[ $wrong != "$expected" ]] || fail "the greedy tokens do not depend on the op"
echo "the greedy tokens agree"
