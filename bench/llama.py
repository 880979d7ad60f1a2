"""Times llama.cpp without and with the preload library. Run it with `make bench-llama`.

The gains are near a machine's noise, so each figure comes from pairs of short runs, back to back
and in alternating order. The layers' own time is that of a model 32 wide with the real heads.
"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Workload:
    title: str
    tokens_per_step: int
    program: str
    options: str
    length: int  # tokens a sequence, in place of {} in the options
    layers_length: int  # the narrow model needs more steps to run for long enough
    speed_key: str


WORKLOADS = {
    "prompt": Workload(
        "prompt of 512", 512, "llama-bench", "-p {} -n 0 -r 1 -o jsonl", 512, 512, "avg_ts"
    ),
    "generation": Workload(
        "generation", 1, "llama-bench", "-p 0 -n {} -r 1 -o jsonl", 32, 128, "avg_ts"
    ),
    # A prompt of one token is an untimed step of the same shape, which warms up.
    "batch": Workload(
        "generation, 8 sequences",
        8,
        "llama-batched-bench",
        "-c 2048 -npp 1 -ntg {} -npl 8 --output-format jsonl",
        12,
        24,
        "speed_tg",
    ),
}

# They reach the preload library from the environment, so the report names them.
SETTINGS = ("GDNKIT_GGML_PRECISION", "GDNKIT_KERNEL")

LAYERS_NOTE = """\
The layers' own time is that of a step of a model with the same layers and heads but a width of 32.
It still includes that model's projections, its attention layers and llama.cpp's work per step, on
both sides, which understates the ratio. Its states stay in cache more often than a real model's."""


@dataclass
class Row:
    """One command, and its tokens a second on each side in every round."""

    model: str
    workload: str
    layers_only: bool
    command: list[str]
    stock: list[float] = field(default_factory=list)
    gdnkit: list[float] = field(default_factory=list)


def run(command: list[str], environment: dict[str, str]) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, env=environment, capture_output=True, errors="replace")
    if done.returncode != 0:
        raise Failure(f"{shlex.join(command)} ended with {done.returncode}:\n{done.stderr[-2000:]}")
    return done


def cached_model(name: str, writer: Path, folder: Path) -> Path:
    path = folder / f"{name}.gguf"
    if not path.exists() or path.stat().st_mtime < writer.stat().st_mtime:
        print(f"Writing {path}", file=sys.stderr)
        partial = path.with_suffix(".partial")
        run([str(writer.absolute()), name, str(partial)], dict(os.environ))
        partial.replace(path)
    return path


def plan_rows(args: argparse.Namespace) -> list[Row]:
    rows = []
    for model in args.models:
        for layers_only in (False,) if model == "tiny" else (False, True):
            gguf = cached_model(model + "-layers" * layers_only, args.writer, args.output)
            for name in args.workloads:
                workload = WORKLOADS[name]
                length = workload.layers_length if layers_only else workload.length
                command = [str(args.bin.absolute() / workload.program), "-m", str(gguf)]
                command += ["-t", str(args.threads), *workload.options.format(length).split()]
                rows.append(Row(model, name, layers_only, command))
    return rows


def tokens_per_second(row: Row, preload: Path | None) -> float:
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    if preload:
        # Left relative, since LD_PRELOAD cannot hold the spaces that a checkout's path may have.
        environment |= {"LD_PRELOAD": os.path.join(".", preload), "GDNKIT_GGML_STATS": "1"}
    done = run(row.command, environment)
    if preload and not re.search(r"gdnkit: fused [1-9]\d* layers", done.stderr):
        raise Failure(
            f"gdnkit fused no layers in {shlex.join(row.command)}:\n{done.stderr[-2000:]}"
        )
    key = WORKLOADS[row.workload].speed_key
    for line in done.stdout.splitlines():
        if line.startswith("{") and key in line:
            return float(json.loads(line)[key])
    raise Failure(f"{shlex.join(row.command)} printed no {key}:\n{done.stdout[-2000:]}")


def measure_round(rows: list[Row], preload: Path, stock_first: bool) -> None:
    for row in rows:
        sides = [(row.stock, None), (row.gdnkit, preload)]
        for speeds, library in sides if stock_first else reversed(sides):
            speeds.append(tokens_per_second(row, library))


def table_line(row: Row) -> str:
    workload = WORKLOADS[row.workload]
    speeds = [statistics.median(row.stock), statistics.median(row.gdnkit)]
    if row.layers_only:
        sides = [f"{1000 * workload.tokens_per_step / speed:.2f}" for speed in speeds]
    else:
        sides = [f"{speed:.1f}" for speed in speeds]
    ratios = [ours / stock for stock, ours in zip(row.stock, row.gdnkit, strict=True)]
    low, median, high = (
        statistics.quantiles(ratios, method="inclusive") if len(ratios) > 1 else ratios * 3
    )
    spread = [f"{low:.2f} to {high:.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
    return "| " + " | ".join([row.model, workload.title, *sides, f"{median:.2f}x", *spread]) + " |"


def table(rows: list[Row], subject: str, unit: str) -> str:
    head = f"| model | {subject} | stock, {unit} | gdnkit, {unit} | speedup | quartiles | range |"
    return "\n".join([head, "|---" * 7 + "|", *map(table_line, rows)])


def report(rows: list[Row], threads: int, settings: dict[str, str]) -> str:
    conditions = [f"{threads} threads", *(f"{name}={value}" for name, value in settings.items())]
    parts = [
        f"Medians of {len(rows[0].stock)} pairs of runs; {', '.join(conditions)}. "
        "The speedup and its spread are of the pairs' ratios.",
        table([row for row in rows if not row.layers_only], "whole model", "tokens/s"),
    ]
    if layers := [row for row in rows if row.layers_only]:
        parts += [table(layers, "the layers' own time", "ms a step"), LAYERS_NOTE]
    return "\n\n".join(parts) + "\n"


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python3 -m bench.llama",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--models", nargs="+", choices=["0.8b", "4b", "tiny"], default=["0.8b"], help="Qwen3.5's")
    add("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS), help="to time")
    add("--rounds", type=int, default=8, help="pairs of runs for each row")
    add("--threads", type=int, default=2, help="llama.cpp's threads")
    build = "build/native-gdnkit"
    add("--bin", type=Path, default="build/native-ggml/bin", help="llama.cpp's programs")
    add("--preload", type=Path, default=f"{build}/lib/libgdnkit_ggml_preload.so", help="to time")
    add("--writer", type=Path, default=f"{build}/bin/ggml_write_model", help="writes the models")
    add("--output", type=Path, default=build, help="for the models, llama.md and llama.json")
    args = parser.parse_args(argv)
    if args.rounds < 1 or args.threads < 1:
        parser.error("--rounds and --threads must be at least 1")
    programs = [args.bin / WORKLOADS[name].program for name in args.workloads]
    for path in [*programs, args.preload, args.writer]:
        if not path.is_file():
            parser.error(f"found no {path}")
    return args


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    args.output.mkdir(parents=True, exist_ok=True)
    settings = {name: value for name, value in os.environ.items() if name in SETTINGS}
    rows = plan_rows(args)
    for number in range(1, args.rounds + 1):
        print(f"Round {number} of {args.rounds}", file=sys.stderr)
        measure_round(rows, args.preload, stock_first=number % 2 == 1)
        # After every round, so that a long run can be cut short.
        raw = {"threads": args.threads, "settings": settings, "rows": list(map(asdict, rows))}
        (args.output / "llama.json").write_text(json.dumps(raw, indent=1) + "\n")
        (args.output / "llama.md").write_text(report(rows, args.threads, settings))
    print(report(rows, args.threads, settings), end="")
    print(f"Wrote llama.md and llama.json in {args.output}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError) as error:
        sys.exit(f"bench-llama: {error}")
