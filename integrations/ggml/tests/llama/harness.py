"""Runs llama.cpp with and without the preload library, and compares what it gives.

Every test's arguments begin with LLAMA_BIN DRIVER PRELOAD IMPOSTOR.
"""

import io
import os
import re
import subprocess
import sys
import tempfile
from array import array
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from layers import LINEAR_LAYERS

LLAMA_BIN, DRIVER, PRELOAD, IMPOSTOR, *ARGUMENTS = sys.argv[1:]
TIMEOUT = 300
TOLERANCE = 2e-4  # for logits, whose spread is about 1
OPTIONS = [
    *("--offline", "--device", "none", "--threads", "2", "--no-warmup", "--fit", "off"),
    # Rounding to f16 would blow up differences in the last bit.
    *("--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"),
]


@dataclass
class Mode:
    """A way to run llama.cpp, and what gdnkit must then say."""

    name: str
    library: str = ""
    settings: dict = field(default_factory=dict)
    fused_layers: int = LINEAR_LAYERS
    not_fused: str = ""  # part of the only reason that it may give

    def environment(self):
        common = {"LD_PRELOAD": self.library, "GDNKIT_GGML_STATS": "1", "GDNKIT_GGML_WITH_GPU": "1"}
        return os.environ | common | self.settings

    def check(self, log):
        said = "\n".join(re.findall(r"gdnkit: .*", log))
        if self.library != PRELOAD:
            assert not said, f"gdnkit ran in the mode {self.name}:\n{said}"
            return
        assert re.search(r"computed [1-9]\d* nodes of several", said), f"gdnkit idled:\n{said}"
        assert not re.search("not in use|left to ggml", said), said
        self.check_fusion(said)

    def check_fusion(self, said):
        assert f"gdnkit: fused {self.fused_layers} layers" in said, said
        reasons = re.findall(r"not fused: (.*)", said)
        assert len(reasons) == bool(self.not_fused), said
        assert all(self.not_fused in reason for reason in reasons), said


STOCK = Mode("stock")
FUSED = Mode("gdnkit", PRELOAD)
WRONG = Mode("a wrong op", IMPOSTOR, {"IMPOSTOR": "results"})


@contextmanager
def work_directory():
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def start(mode, command, script=""):
    return subprocess.run(
        command, input=script.encode(), env=mode.environment(), capture_output=True, timeout=TIMEOUT
    )


def run(mode, command, script=""):
    """The program's stdout as bytes and its stderr as text."""
    process = start(mode, command, script)
    log = process.stderr.decode(errors="replace")
    assert process.returncode == 0, f"{mode.name}: status {process.returncode}\n{log[-3000:]}"
    mode.check(log)
    return process.stdout, log


def play(mode, model, script):
    """The driver's results, as pairs of a name and values."""
    output = io.BytesIO(run(mode, [DRIVER, model], str(script))[0])
    results = []
    while header := output.readline():
        name, count = header.decode().split()
        results.append((name, array("f", output.read(4 * int(count)))))
    return results


def numbers(results, name):
    return [values[0] for key, values in results if key == name]


def first_difference(expected, found, tolerance=TOLERANCE):
    """A description of it, or None."""
    assert expected, "there is nothing to compare"
    for index, ((name, a), (other, b)) in enumerate(zip(expected, found, strict=False)):
        if (name, len(a)) != (other, len(b)):
            return f"result {index} is {other}[{len(b)}], not {name}[{len(a)}]"
        for x, y in zip(a, b, strict=True):
            if not abs(x - y) <= tolerance:  # catches NaN too
                return f"result {index} of {len(expected)}, {name}, holds {y} in place of {x}"
    if len(expected) != len(found):
        return f"there are {len(found)} results, not {len(expected)}"
    return None


def assert_same(title, expected, found, tolerance=TOLERANCE):
    difference = first_difference(expected, found, tolerance)
    assert difference is None, f"{title}: {difference}"
    print(f"{title}: {len(expected)} results agree", flush=True)


def assert_sensitive(title, expected, wrong):
    assert first_difference(expected, wrong, 100 * TOLERANCE), f"{title}: a wrong op passes too"


def compare(title, model, script, mode=FUSED):
    """Stock's results, once gdnkit has given the same and a wrong op has not."""
    expected = play(STOCK, model, script)
    assert_same(title, expected, play(mode, model, script))
    assert_sensitive(title, expected, play(WRONG, model, script))
    return expected
