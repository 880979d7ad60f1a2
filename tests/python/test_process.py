"""A call and the life of its process: fork, exit and Ctrl-C."""

import os
import subprocess
import sys

import pytest

SETUP = """
import os, signal, sys, threading, time
import numpy as np
import gdnkit

plan = gdnkit.Plan(key_heads=4, value_heads=4, key_dim=64, value_dim=64, qk_l2norm=True)

def tokens(count):
    x = np.broadcast_to(np.linspace(-1, 1, 256, dtype=np.float32).reshape(4, 64), (count, 4, 64))
    return [x, x, x, x[..., 0] * 0 - 0.1, x[..., 0] * 0 + 0.5]
"""


def run(program, setup=SETUP):
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    result = subprocess.run(
        [sys.executable, "-c", setup + program], env=environment, capture_output=True, timeout=120
    )
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize(
    "in_parent", ["plan.run(*x)", "import torch; torch.set_num_threads(2); torch.ones(10**6).exp()"]
)
def test_a_child_forked_after_openmp_has_started(in_parent):
    run(f"""
x = tokens(100)
expected = plan.run(*x, threads=1)
{in_parent}
if os.fork() == 0:
    signal.alarm(60)
    os._exit(0 if np.array_equal(plan.run(*x, threads=2), expected) else 1)
sys.exit(os.wait()[1] != 0)
""")


def test_a_child_that_imports_gdnkit_after_the_fork():
    parent = """
import os, signal, sys, torch
torch.set_num_threads(2)
torch.ones(10**6).exp()
if os.fork() != 0:
    sys.exit(os.wait()[1] != 0)
signal.alarm(60)
"""
    run("plan.run(*tokens(100), threads=2)", parent + SETUP)


def test_a_child_ends_with_the_thread_that_forked_it():
    run("""
def fork():
    global child
    if (child := os.fork()) == 0:
        plan.run(*tokens(100), threads=2)

thread = threading.Thread(target=fork)
thread.start()
thread.join()
watchdog = threading.Timer(60, os.kill, (child, signal.SIGKILL))
watchdog.start()
status = os.waitpid(child, 0)[1]
watchdog.cancel()
sys.exit(status != 0)
""")


@pytest.mark.parametrize("count", [1, 5000])
@pytest.mark.parametrize("convert", ["np.array", "__import__('torch').tensor"])
def test_python_ends_while_a_daemon_thread_is_in_a_call(count, convert):
    run(f"""
x = [{convert}(array) for array in tokens({count})]
started = threading.Event()

def serve():
    while True:
        plan.run(*x)
        started.set()

class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)  # the call ends, and asks for the GIL, while Python is finalising

sys.modules["slow exit"] = SlowExit()
threading.Thread(target=serve, daemon=True).start()
started.wait()
""")


def test_an_interrupted_call_has_written_all_that_it_writes():
    run("""
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts out ignoring it
x = tokens(200_000)
pools = [plan.new_pool(1, x[0]) for _ in range(2)]
outputs = [np.full(x[2].shape, np.nan, np.float32) for _ in range(2)]
plan.run(*x, pool=pools[0], out=outputs[0])

def interrupt():
    while np.isnan(outputs[1][0, 0, 0]):
        pass
    os.kill(os.getpid(), signal.SIGINT)

try:
    threading.Thread(target=interrupt).start()
    plan.run(*x, pool=pools[1], out=outputs[1])
    time.sleep(60)
except KeyboardInterrupt:
    sys.exit(not (np.array_equal(pools[0].state, pools[1].state) and np.array_equal(*outputs)))
sys.exit("no interrupt")
""")
