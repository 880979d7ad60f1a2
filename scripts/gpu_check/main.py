"""Builds for this machine's GPU, checks its kernels and times them, without a network."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from .build import Build
from .correctness import run_sanitizers, run_tests
from .machine import find_machine
from .python import run_python
from .results import PASSED, SKIPPED, UNAVAILABLE, Results
from .speed import run_speed
from .stage import Stage
from .summary import summarize

STAGES = ("tests", "speed", "python", "sanitizers")
STAGE_SECONDS = 450  # which leaves time to find the GPU and to end a hang within 8 minutes
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "gpu-check",
        description=__doc__,
        epilog="Exit status: 0 fine, 1 a step failed or timed out, 2 no device or bad usage.",
    )
    parser.add_argument("build", type=Path, help="the build directory")
    parser.add_argument("jobs", type=int, help="compilers at a time")
    parser.add_argument("kit", type=Path, help="what `make gpu-kit` made, if anything")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--out", type=Path, help="for logs and results; default: BUILD/results")
    parser.add_argument("--device", choices=("cuda", "hip", "emulator"), default="")
    parser.add_argument("--tests", default="*", help="patterns of kernel tests, between colons")
    parser.add_argument("--stage-seconds", type=float, default=STAGE_SECONDS)
    return parser.parse_args()


def unwind(received: int, _frame: object) -> None:
    """Commands have process groups of their own, so only their `with` blocks can end them."""
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # a second one would cut that short
    sys.exit(128 + received)


def prepare_environment() -> None:
    rocm = os.environ.get("ROCM_PATH", "/opt/rocm")
    os.environ["PATH"] += f":/usr/local/cuda/bin:{rocm}/bin"
    os.environ["CMAKE_GENERATOR"] = "Ninja" if shutil.which("ninja") else "Unix Makefiles"
    os.environ["PYTHONUNBUFFERED"] = "1"
    for number in ENDING_SIGNALS:
        signal.signal(number, unwind)


def exit_status(results: Results, stages: list[str]) -> int:
    outcomes = {step["outcome"] for step in results.of_kind("step") if step["stage"] in stages}
    if outcomes - {PASSED, SKIPPED, UNAVAILABLE}:
        return 1
    return 2 if UNAVAILABLE in outcomes else 0


def main() -> int:
    arguments = parse_arguments()
    prepare_environment()
    machine = find_machine(arguments.device)
    if machine is None:
        print("No GPU found: NVIDIA's needs nvidia-smi, and AMD's /dev/kfd.", file=sys.stderr)
        return 2
    build = Build(machine, arguments.build, arguments.jobs, arguments.kit.resolve())
    patterns = arguments.tests.split(":")
    work: dict[str, Callable[[Stage], None]] = {
        "tests": lambda stage: run_tests(stage, build, patterns),
        "speed": lambda stage: run_speed(stage, build),
        "python": lambda stage: run_python(stage, build),
        "sanitizers": lambda stage: run_sanitizers(stage, build, patterns),
    }

    stages = list(dict.fromkeys(arguments.stages))
    out = arguments.out or arguments.build / "results"
    try:
        out.mkdir(parents=True, exist_ok=True)
        results = Results(out / "results.jsonl", stages)
    except OSError as error:
        print(f"Cannot write the results: {error}", file=sys.stderr)
        return 2
    about = f"gpu-check on {machine.device}: {machine.about}"

    def write_summary() -> str:
        summary = summarize(about, results, stages)
        (out / "summary.txt").write_text(summary, encoding="utf-8")
        return summary

    try:
        for name in stages:
            with (out / f"{name}.log").open("w", encoding="utf-8") as log:
                print(about, file=log)
                work[name](Stage(name, arguments.stage_seconds, log, results))
            write_summary()
    finally:
        print(f"\n{write_summary()}\nThe logs and results are in {out}.")
    return exit_status(results, stages)
