#!/bin/bash
# When gdnkit must step aside or refuse, it says why, and the result is ggml's.
# Usage: guards.sh PRELOAD IMPOSTOR LOADER CLIENT GDNKIT
set -euo pipefail
preload=$1 impostor=$2 loader=$3 client=$4 gdnkit=$5
export GDNKIT_GGML_STATS=1 GDNKIT_GGML_WITH_GPU=1

# run MODE [VARIABLE=VALUE...] [COMMAND...] leaves both streams and the exit status in $output.
run() {
  echo "== $*"
  output=$(env "${@:2}" "$loader" "$client" "$1" 2>&1 && echo "status 0" || echo "status $?")
}

expect() {
  for text in "$@"; do
    [[ $output == *"$text"* ]] || { printf 'expected "%s" in:\n%s\n' "$text" "$output"; exit 1; }
  done
}

# ggml_answer MODE [VARIABLE=VALUE...] leaves the checksum without gdnkit in $answer.
ggml_answer() {
  run "$@"
  answer=$(grep '^checksum [0-9]' <<<"$output")
}

ran="computed 1 nodes of several"
did_not_run="computed 0 nodes of several"
both="LD_PRELOAD=$preload $impostor"

ggml_answer op
run op LD_PRELOAD="$preload"
expect "computing Gated DeltaNet on the CPU" "$ran" "$answer"
run adapter
expect "$answer"

run op "$both" IMPOSTOR=gpu GDNKIT_GGML_WITH_GPU=
expect "it is for CPU inference" "$did_not_run" "$answer"
run op "$both" IMPOSTOR=gpu
expect "$ran" "$answer"
run op "$both" IMPOSTOR=offloaded
expect "layers in a device's memory are left to ggml" "$did_not_run" "$answer"

for role in "generation:takes K" "layout:another layout" "fork:unlike upstream's"; do
  run op "$both" IMPOSTOR="${role%%:*}"
  expect "not in use" "${role#*:}" "$did_not_run" "$answer"
  run adapter LD_PRELOAD="$impostor" IMPOSTOR="${role%%:*}"
  expect "refused: " "${role#*:}" "status 1"
done

ggml_answer op LD_PRELOAD="$impostor" IMPOSTOR=results
run op "$both" IMPOSTOR=results
expect "gives other results" "$did_not_run" "$answer"

ggml_answer wide
run wide LD_PRELOAD="$preload"
expect "left to ggml: v is [520," "$did_not_run" "$answer"

run op LD_PRELOAD="$preload" GDNKIT_KERNEL=tomato
expect "tomato" "status 2"
run op LD_PRELOAD="$preload" GDNKIT_GGML_WITH_GPU=10
expect "GDNKIT_GGML_WITH_GPU is '10'; expected 0 or 1" "status 2"
run op LD_PRELOAD="$preload" GDNKIT_GGML_PRECISION=quick
expect "GDNKIT_GGML_PRECISION is 'quick'; expected precise or fast" "status 2"

ggml_answer op
run op "$gdnkit" llama
expect "$ran" "gdnkit: fused 0 layers" "$answer"$'\n'"status 0"
run wide "$gdnkit" llama
expect "left to ggml" "never took effect" "status 0"

# A tail call hides which library made it.
run tail-call LD_PRELOAD="$preload"
expect "reached the scheduler" "status 0"

# Programs without ggml inherit the variable too.
[[ $(LD_BIND_NOW=1 LD_PRELOAD=$preload bash -c 'echo fine' 2>&1) == fine ]]

# It must not bring a runtime that could displace the program's own, nor export anything else.
output=$(readelf -d "$preload" | grep -E 'NEEDED.*(ggml|omp|stdc\+\+|gcc_s|gdnkit)' || echo none)
expect none
output="[$(nm -D --defined-only "$preload" | cut -d' ' -f3 | sed s/ggml_backend_sched_// | xargs)]"
expect "[alloc_graph free reserve set_eval_callback ggml_gated_delta_net]"
