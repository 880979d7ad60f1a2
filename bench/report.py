"""The Markdown tables and the plot."""

import ctypes
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench.cells import DEFAULT_MODEL, Cell
from bench.package import ModelSpeed
from bench.peers import Peer
from bench.peers.pytorch import FAST, PRECISE
from bench.training import Cost

Timings = dict[Cell, dict[str, float]]  # seconds a call, by peer
Errors = dict[Cell, dict[str, list[float]]]  # of o and of the states, by peer

# The rows of the table in docs/performance.md, by their cell's name.
SUMMARY = {
    "qwen3-next 1x2048 hot threads=1": "prefill of 2048",
    "qwen3-next 1x2048 hot threads=2": "prefill of 2048",
    "kimi-linear 1x512 hot threads=1": "KDA, prefill of 512",
    "qwen3-next 32x1..512 hot threads=2": "4 prompts and 28 decodes",
    "qwen3-next 1x4 hot threads=1": "4 tokens",
    "qwen3-next 1x1 cold threads=1": "decode, cold",
    "qwen3-next 64x1 cold threads=2": "decode of 64, cold",
    "qwen3-next 1x1 hot threads=1": "decode, hot",
    "qwen3-next 1x1 hot threads=2": "decode, hot",
    "qwen3-next bf16 1x2048 hot threads=1": "prefill of 2048",
    "qwen3-next bf16 1x16 hot threads=1": "16 tokens",
    "qwen3-next bf16 64x1 cold threads=2": "decode of 64, cold",
}


def introduction(peers: Sequence[Peer], command: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    found = re.search(r"cpu family\s*: (\d+)\s+model\s*: (\d+)\s+model name\s*: (.*)", text)
    cpu = f"{found[3]} (family {found[1]}, model {found[2]})" if found else platform.machine()
    named = (f"{peer.name} {peer.version}" for peer in peers if peer.name != FAST)
    versions = ", ".join(dict.fromkeys(named))
    allocator = ", with tcmalloc" * hasattr(ctypes.CDLL(None), "tc_malloc")
    return f"# Benchmarks\n\nWritten by `{command}` on {cpu}{allocator}.\nVersions: {versions}.\n"


def summary_table(timings: Timings) -> str:
    """Those of the representative cells that were measured; empty if none was."""
    cells = [cell for name in SUMMARY for cell in timings if str(cell) == name]
    if not cells:
        return ""
    met = dict.fromkeys(name for cell in cells for name in timings[cell])
    names = sorted(met, key=lambda name: name not in (PRECISE, FAST))
    rows = (
        [SUMMARY[str(cell)], "bf16" if cell.bf16_on_cpu else "fp32", str(cell.threads)]
        + _figures(cell, timings[cell], names)
        for cell in cells
    )
    return (
        "\n## Summary\n\n"
        "Microseconds per token and value head. The next section has the method and every cell.\n\n"
    ) + _table(["call", "type", "threads", *names, "lead"], rows)


def peer_tables(timings: Timings) -> str:
    text = f"""
## Beside other implementations

Microseconds per token and value head; the lowest of each row is bold, and *lead* is the best
peer's time over gdnkit's. Every implementation is called from Python on the same inputs (fp32 on
the CPU unless marked, bf16 on a GPU) and leaves the new states where the old ones were. Results are
checked equal, then the implementations take turns and the best turn counts; a call of over a second
is timed once. A batch is sequences x tokens. Cold states rotate through four times the last-level
cache. Peers without packed batches get one call for each length. ggml has no heads of 96 x 192.

In the bf16 tables q, k, v, beta and o are bf16, g and the states are fp32, and *lead* is that of
`precision="fast"`. vLLM takes only bf16; as in its own layer, single tokens go to its recurrent
kernel and longer sequences to its chunked one.

A peer is faster in {sum(lead(times) < 1 for times in timings.values())} of {len(timings)} cells.
"""
    for title, cells in _groups(timings).items():
        names = list(dict.fromkeys(name for cell in cells for name in timings[cell]))
        rows = (
            [cell.model.name, cell.batch, "cold" if cell.cold else "hot"]
            + _figures(cell, timings[cell], names)
            for cell in cells
        )
        text += f"\n### {title}\n\n" + _table(["model", "batch", "states", *names, "lead"], rows)
    return text


def lead(times: dict[str, float]) -> float:
    best_peer = min(seconds for name, seconds in times.items() if name not in (PRECISE, FAST))
    return best_peer / times[FAST if FAST in times else PRECISE]


def error_table(errors: Errors) -> str:
    rows = (
        [cell.model.name, cell.batch, "bf16" if cell.bf16_on_cpu else "fp32", name]
        + [f"{error:.1e}" for error in pair]
        for cell, peers in errors.items()
        for name, pair in peers.items()
    )
    return (
        "\n## Errors\n\n"
        "`||x - ref|| / ||ref||`, where `ref` comes from gdnkit's fp64 `reference` kernel on the\n"
        "same inputs. Rounding o to bf16 alone gives 1.7e-03.\n\n"
    ) + _table(["model", "batch", "type", "code", "o", "state"], rows)


def overhead_table(overhead: dict[str, list[float]]) -> str:
    rows = (
        [name, f"{min(turns) * 1e6:.1f}", f"{statistics.median(turns) * 1e6:.1f}"]
        for name, turns in overhead.items()
    )
    return (
        "\n## Cost of a call from Python\n\n"
        "One token of one head of 4, with a state, allocating the results.\n\n"
    ) + _table(["call", "best turn, microseconds", "median turn"], rows)


def model_table(about: str, speeds: dict[str, dict[str, ModelSpeed]]) -> str:
    rows = (
        [dtype, name, f"{speed.prefill:.0f}", f"{speed.decode:.1f}"]
        for dtype, variants in speeds.items()
        for name, speed in variants.items()
    )
    header = ["weights", "code", "prefill, tokens/s", "decode, tokens/s"]
    return f"\n## A whole model\n\n{about}\n\n" + _table(header, rows)


def logits_table(about: str, distances: dict[tuple[str, str], float]) -> str:
    rows = ([*names, f"{distance:.2e}"] for names, distance in distances.items())
    return (
        f"\n## A bf16 model's logits\n\n{about}\n\n"
        "Relative distances over every fourth position. The fp32 model has the same weights,\n"
        "rounded to bf16. The gates are seeded so that states last for up to hundreds of tokens,\n"
        "and the convolutions so that these layers matter.\n\n"
    ) + _table(["code, in bf16", "distance from", "distance"], rows)


def training_table(costs: dict[tuple[str, int, int], dict[str, Cost]]) -> str:
    rows = (
        [*map(str, what)]
        + [f"{each.seconds * 1e3:.0f}" for each in (pair["transformers"], pair["gdnkit"])]
        + [f"{pair['transformers'].seconds / pair['gdnkit'].seconds:.2f}"]
        + [f"{each.saved_bytes / 2**20:.0f}" for each in (pair["transformers"], pair["gdnkit"])]
        for what, pair in costs.items()
    )
    header = ["", "tokens", "threads", "transformers, ms", "gdnkit, ms", "lead"]
    return (
        "\n## Training\n\n"
        "Forward and backward in fp32; the best turn counts, and the gradients are checked equal.\n"
        "The rule is the chunk function on 16/32 heads of 128, with l2norm. The LoRA step has\n"
        "rank 8 on every projection of four layers of Qwen3.5-0.8B's width, three of them linear,\n"
        "and a vocabulary of 1024. The last columns are the activations saved for the backward.\n\n"
    ) + _table([*header, "transformers, MiB", "gdnkit, MiB"], rows)


def plot(timings: Timings, path: Path) -> bool:
    """Draws time against length for one hot sequence of the default model, if that was measured."""
    panels = _groups(
        cell
        for cell in timings
        if cell.model == DEFAULT_MODEL and len(cell.lengths) == 1
        if not cell.cold and not cell.bf16_on_cpu
    )
    if not panels:
        return False
    figure = Figure(figsize=(5 * len(panels), 4), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, cells) in zip(row, panels.items(), strict=True):
        for name in timings[cells[0]]:
            times = [timings[cell][name] / cell.token_heads * 1e6 for cell in cells]
            width = 2.5 if name == PRECISE else 1.2
            axes.loglog([cell.lengths[0] for cell in cells], times, ".-", label=name, lw=width)
        axes.set(title=title, xlabel="tokens in the call")
        axes.grid(alpha=0.3)
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter("{x:g}")
    row[0].set_ylabel("microseconds per token and value head")
    row[0].legend()
    figure.suptitle(f"One sequence, {DEFAULT_MODEL.key_heads}/{DEFAULT_MODEL.value_heads} heads")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gdnkit"}):
        figure.savefig(path, metadata={"Date": None})
    return True


def _groups(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        threads = "1 thread" if cell.threads == 1 else f"{cell.threads} threads"
        title = threads + ", bf16" * cell.bf16_on_cpu
        groups.setdefault(title if cell.device == "cpu" else "GPU", []).append(cell)
    return groups


def _figures(cell: Cell, times: dict[str, float], names: list[str]) -> list[str]:
    figures = {name: f"{seconds / cell.token_heads * 1e6:.3g}" for name, seconds in times.items()}
    best = min(times, key=times.__getitem__)
    figures[best] = f"**{figures[best]}**"
    return [*(figures.get(name, "") for name in names), f"{lead(times):.2f}"]


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
