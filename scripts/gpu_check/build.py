"""The build directory. Each stage asks it for the programs that it needs."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from .machine import Machine
from .results import FAILED, NOT_RUN, PASSED, UNAVAILABLE
from .stage import Stage, Stop


@dataclass
class Build:
    machine: Machine
    directory: Path
    jobs: int
    kit: Path
    _outcomes: dict[str, str] = field(default_factory=dict)

    @property
    def gdnkit(self) -> str:
        return str(self.directory / "bin" / "gdnkit")

    @property
    def kernel_tests(self) -> str:
        return str(self.directory / "bin" / "kernel_tests")

    def has_command(self, stage: Stage) -> bool:
        """Builds `gdnkit`, and returns whether it is there and finds the device."""
        if not self._make(stage, "gdnkit_command"):
            return False
        return stage.step("find the device", 0.2, lambda: self._find_device(stage)) != UNAVAILABLE

    def has_tests(self, stage: Stage) -> bool:
        return self._make(stage, "kernel_tests")

    def _make(self, stage: Stage, target: str) -> bool:
        """A build that ran out of time goes on in the next stage, but one that failed does not."""
        name = f"build {target}"
        if self._outcomes.get(target) == FAILED:
            stage.leave_out(name, NOT_RUN, "it failed in an earlier stage")
        elif self._outcomes.get(target) != PASSED:
            self._outcomes[target] = stage.step(name, 1, lambda: self._compile(stage, target))
        return self._outcomes[target] == PASSED

    def _compile(self, stage: Stage, target: str) -> None:
        if PASSED not in self._outcomes.values():
            self._configure(stage)
        directory, jobs = str(self.directory), str(self.jobs)
        stage.run(["cmake", "--build", directory, "--parallel", jobs, "--target", target])

    def _configure(self, stage: Stage) -> None:
        flags = ["-DGDNKIT_TOOLS=ON", "-DGDNKIT_TESTS=ON", *self.machine.cmake_flags]
        if self.kit.exists():
            flags.append(f"-DCMAKE_PREFIX_PATH={self.kit / 'usr'}")
        try:
            stage.run(["cmake", "-S", ".", "-B", str(self.directory), *flags])
        except Stop:
            stage.say(f"If a library is missing, copy what `make gpu-kit` makes to {self.kit}.")
            raise

    def _find_device(self, stage: Stage) -> None:
        devices = json.loads(stage.read([self.gdnkit, "info", "--json"]))["devices"]
        device = next(each for each in devices if each["name"] == self.machine.device)
        if not device["available"]:
            raise Stop(UNAVAILABLE, device["reason"])
