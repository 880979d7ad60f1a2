"""Runs gdnkit beside its peers, and writes benchmarks.md and benchmarks.svg.

A full run, one without --quick or --filter, also refreshes the plot in docs/.
"""

import argparse
import re
import shlex
import shutil
import sys
from pathlib import Path

import torch
import transformers
from tqdm import tqdm

from bench import package, report, training
from bench.cells import Cell, grid
from bench.compare import Mismatch
from bench.measure import errors, measure
from bench.peers import Peer, ggml, ort, pytorch, vllm

DOCS = Path(__file__).parents[1] / "docs"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few cells and a small model")
    parser.add_argument(
        "--filter",
        default="",
        metavar="REGEX",
        help='only what it matches: cells such as "qwen3-next 1x512 hot threads=1" and '
        '"qwen3-next bf16 1x1 cold threads=2", "overhead", "training", "whole-model" and its '
        'part "logits"',
    )
    parser.add_argument("--ggml", type=Path, metavar="DIR", help="where libggml-cpu.so lies")
    parser.add_argument("--vllm", type=Path, metavar="DIR", help=f"where {vllm.LIBRARY} lies")
    parser.add_argument(
        "--output", type=Path, default="build", metavar="DIR", help="for the report; default: build"
    )
    args = parser.parse_args()
    try:
        wanted = re.compile(args.filter).search
    except re.error as error:
        parser.error(f"--filter: {error}")
    args.cells = [cell for cell in grid(args.quick) if wanted(str(cell))]
    args.overhead, args.whole_model = wanted("overhead"), wanted("whole-model")
    args.logits = args.whole_model or wanted("logits")
    args.training = wanted("training")
    if not (args.cells or args.overhead or args.logits or args.training):
        parser.error(f"--filter: {args.filter!r} matches nothing")
    if args.ggml and not (args.ggml / "libggml-cpu.so").exists():
        parser.error(f"--ggml: found no libggml-cpu.so in {args.ggml}")
    return args


def find_peers(ggml_folder: Path | None, vllm_folder: Path | None) -> list[Peer]:
    peers = [pytorch.gdnkit_peer("cpu"), pytorch.gdnkit_fast_peer()]
    if vllm_folder and (vllm_folder / vllm.LIBRARY).exists():
        peers.append(vllm.vllm_peer(vllm_folder))
    elif vllm_folder:
        missing = vllm_folder / vllm.LIBRARY
        print(f"going on without vLLM, which needs AVX512-BF16: no {missing}", file=sys.stderr)
    peers += [ort.linear_attention_peer(), ort.gated_delta_net_peer()]
    if ggml_folder:
        peers.append(ggml.ggml_peer(ggml_folder))
    peers.append(pytorch.transformers_peer())
    if torch.cuda.is_available():
        peers += [pytorch.gdnkit_peer("cuda"), pytorch.fla_peer()]
    return peers


def measure_cells(cells: list[Cell], peers: list[Peer], rounds: int) -> report.Timings:
    timings = {}
    for cell in tqdm(cells, unit="cell", leave=False, disable=None):
        timings[cell] = measure(cell, peers, rounds)
        progress = f"[{len(timings)}/{len(cells)}] {cell}: lead {report.lead(timings[cell]):.2f}"
        tqdm.write(progress, file=sys.stderr)
    return timings


def measure_errors(cells: list[Cell], peers: list[Peer]) -> str:
    """Once for each type, at 2048 tokens: the reference kernel takes seconds."""
    long = {cell.dtype: cell for cell in cells if cell.lengths == (2048,) and cell.device == "cpu"}
    return report.error_table({cell: errors(cell, peers) for cell in long.values()}) if long else ""


def measure_model(quick: bool, speed: bool) -> str:
    torch.set_num_threads(2)
    model, length, speeds = package.seeded_model(quick), 512, {}
    for dtype in ("float32", "bfloat16") if speed else ():
        print(f"whole model, {dtype}", file=sys.stderr)
        speeds[dtype] = package.whole_model(model.to(getattr(torch, dtype)), length, rounds=3)
    about = (
        f"{model.config.num_hidden_layers} layers shaped like those of Qwen3.5-0.8B, a vocabulary "
        f"of {model.config.vocab_size}, seeded weights, a prompt of {length} tokens, 2 threads."
    )
    print("whole model, logits", file=sys.stderr)
    logits = report.logits_table(about, package.logit_distances(model, length))
    return report.model_table(about, speeds) + logits if speed else logits


def measure_training(quick: bool) -> str:
    costs, rounds = {}, 1 if quick else 5
    for threads, length in ((1, 128),) if quick else ((1, 512), (1, 2048), (2, 2048)):
        print(f"training, {length} tokens, threads={threads}", file=sys.stderr)
        torch.set_num_threads(threads)
        costs["the rule", length, threads] = training.rule(length, rounds)
    torch.set_num_threads(2)
    length = 64 if quick else 512
    costs["a LoRA step", length, 2] = training.lora_step(length, rounds)
    return report.training_table(costs)


def main() -> None:
    args = parse_arguments()
    args.output.mkdir(parents=True, exist_ok=True)
    transformers.logging.set_verbosity_error()
    peers = find_peers(args.ggml, args.vllm)
    flags = ["--quick"] * args.quick + (["--filter", args.filter] if args.filter else [])
    text = report.introduction(peers, "make bench" + f' ARGS="{shlex.join(flags)}"' * bool(flags))
    try:
        timings = measure_cells(args.cells, peers, rounds=3 if args.quick else 7)
        tables = measure_errors(args.cells, peers)
        tables += report.overhead_table(package.call_overhead()) if args.overhead else ""
        tables += measure_model(args.quick, args.whole_model) if args.logits else ""
        tables += measure_training(args.quick) if args.training else ""
    except Mismatch as error:
        sys.exit(f"bench: {error}")
    text += report.summary_table(timings)
    plot, published = args.output / "benchmarks.svg", DOCS / "benchmarks.svg"
    if report.plot(timings, plot):
        text += "\n![Time per token against the length of the call](benchmarks.svg)\n"
    text += (report.peer_tables(timings) if timings else "") + tables
    (args.output / "benchmarks.md").write_text(text)
    print(text)
    print(f"written to {args.output / 'benchmarks.md'}", file=sys.stderr)
    if not flags and plot.resolve() != published.resolve():
        shutil.copyfile(plot, published)
        print(f"refreshed {published}; paste the summary into performance.md", file=sys.stderr)


if __name__ == "__main__":
    main()
