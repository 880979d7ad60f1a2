"""The stages that run the kernel tests: as they are, and under compute-sanitizer."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from .build import Build
from .gtest import Suite, list_suites
from .results import FAILED, SKIPPED
from .stage import Stage, Stop

# Of a stage's time: a test that takes longer is taken to hang.
TEST_SHARE = 0.1
SANITIZED_TEST_SHARE = 0.15
# Besides these, every test of tests/gpu runs under the sanitizers.
SANITIZED = ("case_files", "random_*", "a_bad_*", "bad_*")

Suites = dict[str, list[str]]


def matching(suites: Suites, patterns: Sequence[str]) -> Suites:
    kept = {
        suite: [test for test in tests if any(fnmatchcase(test, each) for each in patterns)]
        for suite, tests in suites.items()
    }
    return {suite: tests for suite, tests in kept.items() if tests}


def find_tests(stage: Stage, build: Build, *filters: Sequence[str]) -> Suites:
    """The device's tests that match a pattern of each filter, as the program itself lists them."""
    found: Suites = {}

    def work() -> str:
        nonlocal found
        found = list_suites(stage, build.kernel_tests, f"{build.machine.device}/*")
        for patterns in filters:
            found = matching(found, patterns)
        if not found:
            raise Stop(FAILED, "no test matches")
        return f"{sum(map(len, found.values()))} tests"

    stage.step("list the tests", 0.2, work)
    return found


def run_tests(stage: Stage, build: Build, wanted: Sequence[str]) -> None:
    if not build.has_command(stage):
        return
    check = [build.gdnkit, "check", "--device", build.machine.device]
    stage.step("built-in cases", 0.2, lambda: stage.run(check))
    if not build.has_tests(stage):
        return
    suites = find_tests(stage, build, wanted)
    for index, (name, tests) in enumerate(suites.items()):
        suite = Suite(stage, [build.kernel_tests], TEST_SHARE * stage.seconds)
        stage.step(name, 1 / (len(suites) - index), partial(suite.run, tests))


def sanitized_patterns() -> list[str]:
    sources = "".join(path.read_text() for path in Path("tests/gpu").glob("*.cpp"))
    return [f"*.{name}" for name in (*SANITIZED, *re.findall(r"KERNEL_TEST\((\w+)\)", sources))]


def run_sanitizers(stage: Stage, build: Build, wanted: Sequence[str]) -> None:
    by_default = "compute-sanitizer" if build.machine.device == "cuda" else ""
    sanitizer = os.environ.get("COMPUTE_SANITIZER", by_default)
    if not sanitizer:
        stage.leave_out("compute-sanitizer", SKIPPED, "it needs an NVIDIA GPU")
        return
    if not build.has_command(stage) or not build.has_tests(stage):
        return
    suites = find_tests(stage, build, wanted, sanitized_patterns())
    steps = [(tool, name) for tool in ("memcheck", "racecheck") for name in suites]
    for index, (tool, name) in enumerate(steps):
        command = ["env", "GDNKIT_TESTS_SMALL=1", sanitizer, "--tool", tool]
        command += ["--error-exitcode", "1", "--print-limit", "20", build.kernel_tests]
        suite = Suite(stage, command, SANITIZED_TEST_SHARE * stage.seconds)
        stage.step(f"{tool} {name}", 1 / (len(steps) - index), partial(suite.run, suites[name]))
