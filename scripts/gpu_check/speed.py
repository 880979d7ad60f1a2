"""The stage that runs `gdnkit bench`: the main figures, then sweeps of the tuning."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import partial

from .build import Build
from .stage import Stage

STEP_SHARE = 0.25


@dataclass(frozen=True)
class Bench:
    """One process, so that a fault costs no other's figures."""

    workloads: str
    batch: int = 0  # 0: each workload's own; one that is given applies to the baselines too
    tokens: int = 0
    heads: tuple[int, int] = (16, 32)
    sweeps: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        words = [self.workloads, f"{self.heads[0]}/{self.heads[1]}"]
        if self.batch:
            words.append(f"{self.batch} x {self.tokens}" if self.tokens else f"batch {self.batch}")
        return " ".join(words + [sweep.partition("=")[0] for sweep in self.sweeps])

    def arguments(self, emulated: bool) -> list[str]:
        sizes = {"key_heads": self.heads[0], "value_heads": self.heads[1]}
        batch, tokens = self.batch, self.tokens
        words = ["--workload", self.workloads, "--dtype", "bf16"]
        if emulated:
            sizes = {"key_heads": 1, "value_heads": 2, "key_dim": 16, "value_dim": 16}
            batch, tokens = min(batch, 2), tokens and 12 + tokens // 2048
            words += ["--seconds", "0"]
        words += [f"--batch={batch}"] if batch else []
        words += [f"--tokens={tokens}"] if tokens else []
        words += [f"--set={name}={size}" for name, size in sizes.items()]
        return words + [f"--tune={sweep}" for sweep in self.sweeps]


PREFILL = "prefill-fast,prefill"
LAYER = "layer-prefill-fast,layer-prefill"
DECODE = "decode,layer-decode"
COMPACT = "decode-deferred,decode-compact,verify-compact,layer-decode-compact"
FEW_HEADS = (2, 8)

BENCHES = (
    Bench(PREFILL, 1, 8192),
    Bench(PREFILL, 8, 1024),
    Bench(LAYER, 1, 8192),
    Bench(LAYER, 8, 1024),
    Bench(PREFILL, 1, 32768, FEW_HEADS),
    Bench(DECODE, 1),
    Bench(DECODE, 128),
    Bench(COMPACT, 1),
    Bench(COMPACT, 128),
    Bench("decode-bf16", 128),
    Bench("verify-chain", 1),
    Bench("verify-chain,verify-tree"),
    Bench(PREFILL, 1, 8192, sweeps=("scanning_warps=1,2,4", "output_warps=0,1")),
    Bench(PREFILL, 1, 8192, sweeps=("chunks_ahead=0,1,2",)),
    Bench("prefill-fast,layer-prefill-fast", 1, 8192, sweeps=("pass_kib=24576,98304,393216",)),
    Bench(PREFILL, 1, 32768, FEW_HEADS, ("longest_segment=32,64,128", "card_warps=256,512,1024")),
    Bench(PREFILL, 1, 32768, FEW_HEADS, ("split_warps=0,64",)),
    Bench(DECODE, 1, sweeps=("decode_values=16,32,64",)),
    Bench(DECODE + ",decode-compact", 128, sweeps=("decode_values=16,32,64",)),
)


def measure(stage: Stage, build: Build, bench: Bench) -> None:
    device = build.machine.device
    command = [build.gdnkit, "bench", "--json", "--device", device]
    report = json.loads(stage.read(command + bench.arguments(device == "emulator")))
    heads = {key: report[key] for key in ("key_heads", "value_heads")}
    stage.record("speed", {"implementation": "copy", "memory_gb_s": report["memory_gb_s"]})
    for result in report["results"]:
        stage.record("speed", {"implementation": "gdnkit", **heads, **result})


def run_speed(stage: Stage, build: Build) -> None:
    if not build.has_command(stage):
        return
    for index, bench in enumerate(BENCHES):
        share = max(STEP_SHARE, 1 / (len(BENCHES) - index))
        stage.step(bench.name, share, partial(measure, stage, build, bench))
