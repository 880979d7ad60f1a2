"""The tables that end a check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from .results import FAILED, NOT_RUN, PASSED, SKIPPED, TIMED_OUT, Record, Results

COLUMNS = (PASSED, FAILED, TIMED_OUT, SKIPPED, NOT_RUN)
MOST_NAMED_TESTS = 3  # of a step
PEER = "flash-linear-attention"

Row = Sequence[str]


def table(alignment: str, rows: Sequence[Row]) -> list[str]:
    """With a blank line before it; nothing if there is only the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            f"{cell:{side}{width}}"
            for cell, side, width in zip(row, alignment, widths, strict=True)
        ).rstrip()
        for row in rows
    ]
    return ["", *lines] if len(rows) > 1 else []


def stage_table(steps: list[Record], stages: Sequence[str]) -> list[str]:
    rows: list[Row] = [("steps", *COLUMNS, "seconds")]
    for stage in dict.fromkeys(step["stage"] for step in steps):
        own = [step for step in steps if step["stage"] == stage]
        counts = Counter(step["outcome"] if step["outcome"] in COLUMNS else NOT_RUN for step in own)
        seconds = sum(step["seconds"] for step in own)
        label = stage if stage in stages else f"{stage} (earlier run)"
        rows.append((label, *(str(counts[column]) for column in COLUMNS), f"{seconds:.0f}"))
    return table("<>>>>>>", rows)


def troubles(steps: list[Record], tests: list[Record]) -> list[str]:
    lines = []
    for step in steps:
        if step["outcome"] in (PASSED, SKIPPED):
            continue
        words = (step["outcome"].upper(), step["stage"], step["step"], step["detail"])
        lines.append(": ".join(filter(None, words)))
        culprits = [
            f"    {test['outcome']}: {test['test']}"
            for test in tests
            if (test["stage"], test["step"]) == (step["stage"], step["step"])
            and test["outcome"] in (FAILED, TIMED_OUT)
        ]
        lines += culprits[:MOST_NAMED_TESTS]
    return ["", *lines] if lines else []


def shape_of(record: Record) -> tuple[str, str, str]:
    return (
        str(record.get("workload")),
        f"{record.get('key_heads')}/{record.get('value_heads')}",
        f"{record.get('batch')} x {record.get('tokens')}",
    )


def cell(record: Record, key: str, pattern: str) -> str:
    value = record.get(key)
    return pattern.format(value) if isinstance(value, int | float) else ""


def speed_table(timings: list[Record]) -> list[str]:
    by_shape: dict[Row, dict[str, Record]] = {}
    for record in timings:
        by_shape.setdefault(shape_of(record), {})[record["implementation"]] = record
    heading = ("workload", "heads", "tokens", "gdnkit", "from Python", PEER)
    rows: list[Row] = [(*heading, "of copy", "launches", "per token")]
    for shape, records in by_shape.items():
        ours = records.get("gdnkit", {})
        times = [
            cell(records.get(name, {}), "us_per_call", "{:.1f}")
            for name in ("gdnkit", "gdnkit-python", PEER)
        ]
        fraction = cell(ours, "fraction_of_limit", "{:.0%}")
        ratio = cell(ours, "times_baseline", "{:.2f} x ") + ours.get("baseline", "")
        rows.append((*shape, *times, fraction, cell(ours, "launches", "{}"), ratio))
    return table("<>>>>>>><", rows)


def sweep_table(timings: list[Record]) -> list[str]:
    sweeps: dict[Row, list[Record]] = {}
    for record in timings:
        sweeps.setdefault((record["step"], *shape_of(record)), []).append(record)
    rows: list[Row] = [("sweep", "heads", "tokens", "slowest", "fastest", "with")]
    for (_, *shape), records in sweeps.items():
        records.sort(key=lambda record: record["us_per_call"])
        times = [cell(records[index], "us_per_call", "{:.1f}") for index in (-1, 0)]
        rows.append((*shape, *times, records[0]["tuning"]))
    return table("<>>>><", rows)


def summarize(about: str, results: Results, stages: Sequence[str]) -> str:
    steps = results.of_kind("step")
    speeds = results.of_kind("speed")
    timings = [record for record in speeds if "us_per_call" in record]
    timings = [record for record in timings if record["implementation"] != "copy"]
    bandwidths = [record["memory_gb_s"] for record in speeds if record.get("memory_gb_s")]
    lines = [about, *stage_table(steps, stages), *troubles(steps, results.of_kind("test"))]
    if timings:
        copy = f" A copy moves {max(bandwidths):.0f} GB/s." if bandwidths else ""
        lines += ["", f"Times are microseconds a call.{copy}"]
    lines += speed_table([record for record in timings if "tuning" not in record])
    lines += sweep_table([record for record in timings if "tuning" in record])
    return "\n".join(lines) + "\n"
