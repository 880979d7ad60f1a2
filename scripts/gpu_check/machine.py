"""Which GPU this machine has, and the CMake flags that build for it alone."""

from __future__ import annotations

import os
import re
import time
from dataclasses import dataclass

from .process import Process

ANSWER_SECONDS = 20


@dataclass(frozen=True)
class Machine:
    device: str
    cmake_flags: tuple[str, ...]
    about: str


def answer_of(*command: str) -> str:
    """Its standard output, or "" if it is missing, fails or hangs."""
    try:
        with Process(command, time.monotonic() + ANSWER_SECONDS) as process:
            lines = [line for line, is_output in process.lines() if is_output]
    except OSError:
        return ""
    return "" if process.complaint else "\n".join(lines)


def gpu(device: str, architectures: list[str], about: str) -> Machine:
    platform, other = ("CUDA", "HIP") if device == "cuda" else ("HIP", "CUDA")
    flags = (
        f"-DGDNKIT_{platform}=ON",
        f"-DGDNKIT_{other}=OFF",
        f"-DGDNKIT_{platform}_ARCHITECTURES={';'.join(sorted(set(architectures)))}",
        "-DCMAKE_DISABLE_FIND_PACKAGE_Boost=ON",  # leaves out the emulator
    )
    return Machine(device, flags, about)


def find_machine(device: str) -> Machine | None:
    """`device` is "" for whichever GPU there is."""
    if device == "emulator":
        return Machine(device, (), "the emulator, whose times say nothing about a GPU")
    if device in ("", "cuda"):
        cards = answer_of(
            "nvidia-smi", "--query-gpu=compute_cap,name,driver_version", "--format=csv,noheader"
        )
        if cards:
            capabilities = re.findall(r"^(\d+)\.(\d+),", cards, re.MULTILINE)
            return gpu("cuda", ["".join(pair) for pair in capabilities], cards.splitlines()[0])
    if device in ("", "hip") and os.path.exists("/dev/kfd"):
        targets = re.findall(r"^ *Name: *(gfx[0-9a-f]+) *$", answer_of("rocminfo"), re.MULTILINE)
        return gpu("hip", targets, ", ".join(targets) or "an AMD GPU")
    return None
