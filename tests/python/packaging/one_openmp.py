"""Run by try-installs with the wheel: gdnkit, imported first, shares its OpenMP with PyTorch."""

import sys
from pathlib import Path

import gdnkit


def openmp_runtimes():
    mappings = Path("/proc/self/maps").read_text().splitlines()
    return {Path(line.split(maxsplit=5)[-1]) for line in mappings if "libgomp" in line}


ours = {Path(gdnkit.__file__).with_name("libgomp.so.1").resolve()}
assert openmp_runtimes() == ours, openmp_runtimes()

sys.path.append(sys.argv[1])
import torch  # noqa: E402

assert torch.ones(1 << 20).sum() == 1 << 20
assert openmp_runtimes() == ours, openmp_runtimes()
