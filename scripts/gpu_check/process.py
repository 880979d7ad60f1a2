"""A command whose output is read line by line, and which can be ended whatever it is doing."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence

GRACE_SECONDS = 2


class Process:
    """Once the `with` block has ended, so has the command, with all that it started."""

    def __init__(self, command: Sequence[str], deadline: float) -> None:
        self.deadline = deadline  # by time.monotonic(); it may be moved between lines
        self.timed_out = False
        self._child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=os.setpgrp,
        )

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *exception: object) -> None:
        # SIGTERM lets a build tool end its compilers. A process that hangs in a driver may outlive
        # even SIGKILL, so neither wait is for ever.
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(GRACE_SECONDS)

    def lines(self) -> Iterator[tuple[str, bool]]:
        """Each line, and whether it is of standard output, until the end or the deadline."""
        with selectors.DefaultSelector() as selector:
            for pipe in (self._child.stdout, self._child.stderr):
                assert pipe is not None
                selector.register(pipe, selectors.EVENT_READ, bytearray())
            while selector.get_map() and self._seconds_left() > 0:
                ready = selector.select(min(self._seconds_left(), 1))
                if not ready and self._child.poll() is not None:
                    break  # something that it started still holds the pipes
                for key, _ in ready:
                    chunk = os.read(key.fd, 1 << 16)
                    if not chunk:
                        selector.unregister(key.fileobj)
                        chunk = b"\n" if key.data else b""
                    *whole, rest = (key.data + chunk).split(b"\n")
                    key.data[:] = rest
                    for line in whole:
                        yield line.decode(errors="replace"), key.fileobj is self._child.stdout
        try:
            self._child.wait(max(self._seconds_left(), 0))
        except subprocess.TimeoutExpired:
            self.timed_out = True

    @property
    def complaint(self) -> str:
        """How it ended, or "" if it ended well."""
        status = self._child.returncode
        if self.timed_out:
            return "timed out"
        if status < 0:
            return f"killed by signal {-status}"
        return f"exit status {status}" if status > 0 else ""

    def _seconds_left(self) -> float:
        return self.deadline - time.monotonic()
