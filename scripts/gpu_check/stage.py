"""A stage's log and time budget, and the steps that share them."""

from __future__ import annotations

import contextlib
import shlex
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

from .process import Process
from .results import FAILED, NOT_RUN, PASSED, SKIPPED, TIMED_OUT, Record, Results

# A flood from one command must leave room for the others, in a log that is small enough to carry.
COMMAND_LOG_BYTES = 512 << 10
STAGE_LOG_BYTES = 15 << 20
LEAST_STEP_SECONDS = 0.2


class Stop(Exception):
    """Ends a step with an outcome other than PASSED."""

    def __init__(self, outcome: str, detail: str) -> None:
        super().__init__(detail)
        self.outcome = outcome


class Stage:
    def __init__(self, name: str, seconds: float, log: TextIO, results: Results) -> None:
        self.name = name
        self.seconds = seconds
        self.step_name = ""
        self.step_deadline = 0.0
        self._deadline = time.monotonic() + seconds
        self._log = log
        self._results = results
        self._latest_lines: deque[str] = deque(maxlen=6)

    def step(self, name: str, share: float, work: Callable[[], str | None]) -> str:
        """Gives `work` a share of the time that is left, so that a hang leaves some for the rest.

        `work` raises Stop, or passes and may return a remark. Returns the outcome.
        """
        start = time.monotonic()
        self.step_name = name
        self.step_deadline = start + share * (self._deadline - start)
        self._latest_lines.clear()
        self.say(f"== {self.name}: {name}")
        outcome, detail = FAILED, "interrupted"
        try:
            if self.step_deadline - start < LEAST_STEP_SECONDS:
                raise Stop(NOT_RUN, "the stage has used up its time")
            outcome, detail = PASSED, work() or ""
        except Stop as stop:
            outcome, detail = stop.outcome, str(stop)
        except Exception as error:  # such as a missing program, or output that cannot be read
            self._log.write(traceback.format_exc())
            detail = f"{type(error).__name__}: {error}"
        finally:
            seconds = round(time.monotonic() - start, 1)
            if outcome not in (PASSED, SKIPPED):
                for line in self._latest_lines:
                    print(f"   | {line[:200]}")
            self.say(f"   {outcome} after {seconds} s" + (f": {detail}" if detail else ""))
            self.record("step", {"outcome": outcome, "seconds": seconds, "detail": detail})
        return outcome

    def leave_out(self, name: str, outcome: str, reason: str) -> None:
        self.step_name = name
        self.say(f"== {self.name}: {name}\n   {outcome}: {reason}")
        self.record("step", {"outcome": outcome, "seconds": 0.0, "detail": reason})

    def say(self, text: str) -> None:
        print(text)
        print(text, file=self._log, flush=True)

    def record(self, kind: str, fields: Record) -> None:
        self._results.add({"kind": kind, "stage": self.name, "step": self.step_name, **fields})

    @contextlib.contextmanager
    def start(self, command: Sequence[str]) -> Iterator[Process]:
        print("$", shlex.join(command), file=self._log, flush=True)
        with Process(command, self.step_deadline) as process:
            yield process

    def output_of(self, process: Process) -> Iterator[str]:
        """The lines of standard output. Those of both streams go to the log."""
        room = min(COMMAND_LOG_BYTES, STAGE_LOG_BYTES - self._log.tell())
        for line, is_output in process.lines():
            if line.strip():
                self._latest_lines.append(line)
            if room > 0:
                logged = line[:room]
                room -= len(logged.encode()) + 1
                print(logged, file=self._log, flush=True)
                if room <= 0:
                    print("[the rest of this output is left out]", file=self._log, flush=True)
            if is_output:
                yield line

    def run(self, command: Sequence[str], on_line: Callable[[str], None] | None = None) -> None:
        """Raises Stop unless the command ends well."""
        with self.start(command) as process:
            for line in self.output_of(process):
                if on_line:
                    on_line(line)
        if process.timed_out:
            raise Stop(TIMED_OUT, "")
        if process.complaint:
            last_line = self._latest_lines[-1].strip()[:120] if self._latest_lines else "no output"
            raise Stop(FAILED, f"{process.complaint}: {last_line}")

    def read(self, command: Sequence[str]) -> str:
        lines: list[str] = []
        self.run(command, lines.append)
        return "\n".join(lines)
