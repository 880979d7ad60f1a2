"""Times vLLM without and with gdnkit, compiled as by default. Run it with `make bench-vllm`.

The engines stay loaded and take turns, in an order that alternates from round to round.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch

from bench.compare import Mismatch
from bench.package import seeded_model
from bench.vllm_engine import probe
from bench.vllm_engine.process import Engine

STOCK = "stock"
OPTIONS = {
    "dtype": "bfloat16",
    "enable_prefix_caching": False,  # or the later rounds would skip their prompts
    "max_model_len": 1024,
    "max_num_seqs": 16,
    "kv_cache_memory_bytes": 1 << 30,
}


class Workload(NamedTuple):
    title: str
    batch: int
    prompt_length: int
    decodes: int  # if none, the prompt is what is timed

    def time(self, name: str, engine: Engine) -> probe.Timing:
        run: probe.Run = engine.call(probe.generate, self.batch, self.prompt_length, self.decodes)
        if run.operators != {"cpu_gdn_attention_core" if name == STOCK else "gdnkit_layer"}:
            raise Mismatch(f"the {name} engine ran {run.operators}")
        return probe.Timing(
            *map(statistics.median, zip(*run.decodes or [run.prefill], strict=True))
        )

    @property
    def tokens_per_step(self) -> int:
        return self.batch * (1 if self.decodes else self.prompt_length)


WORKLOADS = [
    Workload("decode, batch 1", 1, 8, 16),
    Workload("decode, batch 16", 16, 8, 8),
    Workload("prompt of 512", 1, 512, 0),
]
Timings = dict[Workload, dict[str, list[probe.Timing]]]  # by engine, one for each round


def check_agreement(engines: dict[str, Engine]) -> None:
    scores = {name: torch.tensor(engine.call(probe.logprobs)) for name, engine in engines.items()}
    for name, found in scores.items():
        error = float((found - scores[STOCK]).abs().mean() / scores[STOCK].std())
        print(f"{name}: log-probabilities are {error:.3f} of their spread from stock's")
        if not error <= 0.1:
            raise Mismatch(f"the {name} engine does not compute stock's model")


def measure(engines: dict[str, Engine], rounds: int) -> Timings:
    timings: Timings = {workload: {name: [] for name in engines} for workload in WORKLOADS}
    for number in range(rounds + 1):
        print(f"Round {number} of {rounds}" if number else "Warming up", file=sys.stderr)
        for workload in WORKLOADS:
            for name in reversed(engines) if number % 2 else engines:
                timing = workload.time(name, engines[name])
                timings[workload][name] += [timing] * (number > 0)
    return timings


def speedup(stock: list[float], ours: list[float]) -> str:
    ratios = [theirs / mine for theirs, mine in zip(stock, ours, strict=True)]
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    return f"{median:.2f}x ({low:.2f}-{high:.2f})"


def table(timings: Timings) -> str:
    lines = ["| workload | engine | layer, µs | speedup | model, tokens/s | speedup |"]
    lines.append("|---" * 6 + "|")
    for workload, engines in timings.items():
        stock_steps, stock_layers = map(list, zip(*engines[STOCK], strict=True))
        for name, rounds in engines.items():
            steps, layers = map(list, zip(*rounds, strict=True))
            cells = [
                workload.title if name == STOCK else "",
                name,
                f"{1e6 * statistics.median(layers):.0f}",
                "" if name == STOCK else speedup(stock_layers, layers),
                f"{workload.tokens_per_step / statistics.median(steps):.1f}",
                "" if name == STOCK else speedup(stock_steps, steps),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.vllm_engine", description=__doc__)
    settings = ["precise", "fast+int16", "reproducible"]
    parser.add_argument("--settings", nargs="+", choices=[*settings, "fast"], default=settings)
    parser.add_argument("--rounds", type=int, default=7, help="turns of each engine")
    parser.add_argument("--quick", action="store_true", help="4 layers and a small vocabulary")
    args = parser.parse_args()
    if args.rounds < 2:
        parser.error("--rounds must be at least 2")

    # vLLM's cache of compiled models goes by the model's path.
    folder = Path(sys.prefix) / ("seeded-quick" if args.quick else "seeded-0.8b")
    if not folder.exists():
        partial = tempfile.mkdtemp(dir=sys.prefix)
        seeded_model(args.quick).bfloat16().save_pretrained(partial)
        Path(partial).rename(folder)
    with contextlib.ExitStack() as stack:
        engines = {}
        for setting in None, *args.settings:
            engine = Engine(folder, setting, probe.time_operators, **OPTIONS)
            engines[setting or STOCK] = stack.enter_context(contextlib.closing(engine))
        check_agreement(engines)
        timings = measure(engines, args.rounds)
    print(f"\nMedians of {args.rounds} rounds at {torch.get_num_threads()} threads. Speedups are")
    print("the median and the quartiles of the rounds' ratios. The layer's time is its operator's,")
    print(f"which holds the gated norm only with gdnkit.\n\n{table(timings)}")


if __name__ == "__main__":
    try:
        main()
    except Mismatch as error:
        sys.exit(f"bench: {error}")
