"""The stage of the Python package and its peer, which scripts/gpu-check-python carries out."""

from __future__ import annotations

from .build import Build
from .results import FAILED, parse_record
from .stage import Stage, Stop


def run_python(stage: Stage, build: Build) -> None:
    script = [
        "scripts/gpu-check-python",
        build.machine.device,
        str(build.directory),
        str(build.kit),
    ]
    build.directory.mkdir(parents=True, exist_ok=True)
    measurements = 0

    def keep_measurement(line: str) -> None:
        nonlocal measurements
        record = parse_record(line)
        if record and "implementation" in record:
            stage.record("speed", record)
            measurements += 1

    def measure() -> None:
        stage.run([*script, "speed"], keep_measurement)
        if measurements == 0:
            raise Stop(FAILED, "it measured nothing")

    stage.step("install", 0.7, lambda: stage.run([*script, "install"]))
    stage.step("tests", 0.35, lambda: stage.run([*script, "tests"]))
    stage.step("speed", 1, measure)
