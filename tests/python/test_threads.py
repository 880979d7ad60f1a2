"""The GIL, Python threads, and the one OpenMP runtime."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import gdnkit
from oracle import inputs

PLAN = gdnkit.Plan(key_heads=2, value_heads=4, key_dim=16, value_dim=24)

PROBE = """
import os, sys
import {imports}
import numpy as np

def threads_started(convert):
    x = convert(np.ones((1, 256, 8, 32), np.float32) / 32)
    before = len(os.listdir("/proc/self/task"))
    gdnkit.chunk_gated_delta_rule(x, x, x, -x[..., 0], x[..., 0])
    return len(os.listdir("/proc/self/task")) - before

print(threads_started(np.asarray), "torch" in sys.modules)
import torch
torch.set_num_threads(5)
print(threads_started(torch.from_numpy))
print(len({{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}}))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("imports", "omp_threads", "expected"),
    [("gdnkit", 3, "2 False 2 1"), ("torch, gdnkit", 1, "0 True 4 1")],
)
def test_one_openmp_runtime_whose_setting_is_followed(imports, omp_threads, expected):
    output = subprocess.check_output(
        [sys.executable, "-c", PROBE.format(imports=imports)],
        env=os.environ | {"OMP_NUM_THREADS": str(omp_threads), "OMP_WAIT_POLICY": "passive"},
        text=True,
    )
    assert output.split() == expected.split()


def test_the_gil_is_released():
    """With switching off, the worker runs only if this thread lets go of the GIL."""
    x = {name: value.numpy() for name, value in inputs(length=2000).items()}
    out, go, ran = x["v"].copy(), threading.Event(), []
    worker = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        go.set()
        for _ in range(500):
            if not ran:
                PLAN.run(**x, out=out)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        worker.join()


def test_threads_share_a_plan():
    problems = [inputs(length=length) for length in range(300, 332)]
    expected = [PLAN.run(**x) for x in problems]
    with ThreadPoolExecutor(4) as executor:
        found = executor.map(lambda x: PLAN.run(**x, threads=2), problems)
        assert all(map(torch.equal, found, expected))
