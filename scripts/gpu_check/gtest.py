"""Runs GoogleTest tests so that each gets a verdict of its own."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Sequence

from .results import FAILED, NOT_RUN, PASSED, SKIPPED, TIMED_OUT
from .stage import Stage, Stop

MARK = re.compile(r"\[ +(RUN|OK|SKIPPED|FAILED) +\] ([\w/]+\.\w+)")
OUTCOMES = {"OK": PASSED, "SKIPPED": SKIPPED, "FAILED": FAILED}


def list_suites(stage: Stage, program: str, pattern: str) -> dict[str, list[str]]:
    """The full names of the tests, by suite."""
    suites: dict[str, list[str]] = {}
    suite = ""
    for line in stage.read([program, "--gtest_list_tests", f"--gtest_filter={pattern}"]).split(
        "\n"
    ):
        if line.endswith("."):
            suite = line[:-1]
        elif line.startswith("  "):
            suites.setdefault(suite, []).append(f"{suite}.{line.split()[0]}")
    return suites


class Suite:
    """After a bad address a process's later launches all fail, so after any failure, crash or hang
    a new process takes over the remaining tests."""

    def __init__(self, stage: Stage, command: Sequence[str], seconds_a_test: float) -> None:
        self._stage = stage
        self._command = command
        self._seconds_a_test = seconds_a_test
        self._waiting: list[str] = []
        self._outcomes: dict[str, str] = {}
        self._complaints: list[str] = []  # of processes, outside any test

    def run(self, tests: Sequence[str]) -> str:
        """The work of a step."""
        self._waiting = list(tests)
        while self._waiting and time.monotonic() < self._stage.step_deadline:
            before = len(self._waiting)
            self._run_until_trouble()
            if len(self._waiting) == before:
                break
        for test in list(self._waiting):
            self._conclude(test, NOT_RUN)

        counts = Counter(self._outcomes.values())
        parts = [f"{count} {outcome}" for outcome, count in counts.items()]
        detail = ", ".join(parts + self._complaints[:1])
        if counts[FAILED] or self._complaints:
            raise Stop(FAILED, detail)
        if counts[TIMED_OUT] or counts[NOT_RUN]:
            raise Stop(TIMED_OUT, detail)
        if not counts[PASSED]:
            raise Stop(SKIPPED, detail)
        return detail

    def _run_until_trouble(self) -> None:
        selection = "--gtest_filter=" + ":".join(self._waiting)
        running = ""
        said = ""  # by the running test; if it is skipped, its last line says why
        with self._stage.start([*self._command, "--gtest_color=no", selection]) as process:
            process.deadline = self._next_deadline()
            for line in self._stage.output_of(process):
                mark = MARK.search(line)
                if not mark or mark[2] not in self._waiting:
                    said = line.strip() or said
                    continue
                process.deadline = self._next_deadline()
                if mark[1] == "RUN":
                    running, said = mark[2], ""
                    continue
                running = ""
                self._conclude(mark[2], OUTCOMES[mark[1]], said if mark[1] == "SKIPPED" else "")
                if mark[1] == "FAILED":
                    return
        if running:
            self._conclude(running, TIMED_OUT if process.timed_out else FAILED, process.complaint)
        elif process.complaint or self._waiting:
            self._complaints.append(process.complaint or "it ended before its tests")

    def _next_deadline(self) -> float:
        return min(time.monotonic() + self._seconds_a_test, self._stage.step_deadline)

    def _conclude(self, test: str, outcome: str, detail: str = "") -> None:
        self._waiting.remove(test)
        self._outcomes[test] = outcome
        self._stage.record("test", {"test": test, "outcome": outcome, "detail": detail})
