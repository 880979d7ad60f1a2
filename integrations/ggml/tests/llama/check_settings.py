"""The results are stock llama.cpp's also with an eval callback and under gdnkit's settings."""

import harness
import models
import scripts
from harness import PRELOAD, STOCK, Mode, assert_same, compare, play

OBSERVED = Mode("an eval callback", PRELOAD, fused_layers=0, not_fused="eval callback")
OP_ONLY = Mode("the op alone", PRELOAD, {"GDNKIT_GGML_FUSE": "0"}, fused_layers=0)
PRECISE = Mode("precise", PRELOAD, {"GDNKIT_GGML_PRECISION": "precise"})
FAST = Mode("fast", PRELOAD, {"GDNKIT_GGML_PRECISION": "fast"})
FAST_TOLERANCE = 0.1  # products of bf16

INTERMEDIATES = {"conv_input", "conv_output_silu", "beta_sigmoid", "gate", "final_output"}


def check_eval_callback(model):
    script = scripts.Script(observe=sorted(INTERMEDIATES))
    scripts.moves(script)
    results = compare(OBSERVED.name, model, script, OBSERVED)
    assert {name.partition("-")[0] for name, _ in results} >= INTERMEDIATES


def check_settings(model):
    script = scripts.sequences(snapshots=3)
    script.decode({0: 200}, wanted=200)
    expected = play(STOCK, model, script)
    for mode in (OP_ONLY, PRECISE):
        assert_same(mode.name, expected, play(mode, model, script))
    assert_same(FAST.name, expected, play(FAST, model, script), FAST_TOLERANCE)
    wrong = play(harness.WRONG, model, script)
    assert harness.first_difference(expected, wrong, FAST_TOLERANCE)


def check_memory_plan(model):
    """Graphs fit the memory that llama.cpp reserved, so it never has to plan again."""
    strict = Mode("no new plan", PRELOAD, {"GGML_SCHED_DEBUG_REALLOC": "2"})
    assert play(strict, model, scripts.generation(sequences=1))


if __name__ == "__main__":
    with harness.work_directory() as work:
        qwen35 = models.write("qwen35", work)
        check_eval_callback(qwen35)
        check_settings(qwen35)
        check_memory_plan(qwen35)
