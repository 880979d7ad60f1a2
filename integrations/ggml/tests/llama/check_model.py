"""gdnkit gives stock llama.cpp's results on the model that the last argument names."""

import math
import re
import sys

import gguf_file
import harness
import models
import scripts
from harness import FUSED, STOCK, WRONG, assert_same, assert_sensitive, compare, numbers, play

SKIPPED = 77


def knows(architecture, work):
    path = work / "empty.gguf"
    gguf_file.write(path, {"general.architecture": architecture}, {})
    return b"unknown model architecture" not in harness.start(STOCK, [harness.DRIVER, path]).stderr


def log_perplexity(mode, model):
    text = model.with_suffix(".txt")
    text.write_text(" ".join(map(str, range(1000, 1400, 7))))
    command = [f"{harness.LLAMA_BIN}/llama-perplexity", *harness.OPTIONS, "--model", model]
    command += ["--file", text, "--ctx-size", "64", "--batch-size", "256", "--ubatch-size", "96"]
    # llama.cpp prints from a thread that it does not wait for, so the last lines can be lost.
    for _ in range(20):
        if found := re.search(r"Final estimate: PPL = (\S+) ", harness.run(mode, command)[1]):
            return [("log perplexity", [math.log(float(found[1]))])]
    raise AssertionError("llama-perplexity printed no result")


def check_perplexity(model):
    expected, tolerance = log_perplexity(STOCK, model), 1e-5
    assert_same("perplexity", expected, log_perplexity(FUSED, model), tolerance)
    assert harness.first_difference(expected, log_perplexity(WRONG, model), 10 * tolerance)


def check_generation(model):
    results = compare("greedy tokens", model, scripts.generation())
    assert numbers(results, "reused")[0] >= 30


def check_sequences(model):
    results = compare("sequences", model, scripts.sequences(threads=3))
    assert numbers(results, "reused")[0] > 0
    # With a cache for each sequence, llama.cpp cuts batches in other places. For Kimi Linear its
    # own graph then fails an assertion.
    unified = model.name.startswith("kimi-linear")
    compare(
        "short batches", model, scripts.sequences(threads=1, ubatch=16, unified=unified, seed=2)
    )


def check_rollback(model):
    results = compare("rollback", model, scripts.sequences(snapshots=3, seed=3))
    depths = set(numbers(results, "rolled_back"))
    if depths or model.name.startswith("qwen35"):
        assert depths == {1, 2, 3}
    else:
        print("rollback: llama.cpp keeps no snapshots for this architecture")


def check_sessions(model):
    def save(mode):
        path = model.with_name(mode.name)
        play(mode, model, scripts.save_session(path))
        return scripts.resume_session(path)

    from_stock = save(STOCK)
    expected = play(STOCK, model, from_stock)
    assert_same("stock's session in gdnkit", expected, play(FUSED, model, from_stock))
    assert_same("gdnkit's session in stock", expected, play(STOCK, model, save(FUSED)))
    assert_sensitive("sessions", expected, play(STOCK, model, save(WRONG)))


def main(name):
    with harness.work_directory() as work:
        needs = models.MODELS[name].needs
        if needs and not knows(needs, work):
            print(f"Skipped: this llama.cpp is older than {needs}")
            sys.exit(SKIPPED)
        model = models.write(name, work)
        if name == "clef":  # it scores whole prompts
            compare("scores", model, scripts.prompts())
            return
        check_perplexity(model)
        check_generation(model)
        check_sequences(model)
        check_rollback(model)
        check_sessions(model)


if __name__ == "__main__":
    main(*harness.ARGUMENTS)
