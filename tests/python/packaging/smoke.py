"""Run by try-installs, in an environment that has only gdnkit and NumPy."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np

import gdnkit

package = Path(gdnkit.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
assert importlib.util.find_spec("torch") is None
assert all(kernel.device != "emulator" for kernel in gdnkit.kernels())

# With q = k = 1, no decay and beta = 0.5, each token moves the state halfway to its value.
ones, gates = np.ones((1, 3, 1, 1), np.float32), np.ones((1, 3, 1), np.float32)
o, _ = gdnkit.chunk_gated_delta_rule(ones, ones, 8 * ones, 0 * gates, gates / 2)
np.testing.assert_allclose(o.ravel(), [4, 6, 7], rtol=1e-6)

plan = gdnkit.Plan(key_heads=16, value_heads=32, key_dim=128, value_dim=128)
assert plan.kernel_for(2048).algorithm == "chunked"

command = Path(sys.prefix, "bin/gdnkit")
assert gdnkit.__version__ in subprocess.check_output([command, "--version"], text=True)
subprocess.run([command, "check"], check=True, stdout=subprocess.DEVNULL)
mapped = subprocess.check_output(
    [command, "llama", "cat", "/proc/self/maps"], stderr=subprocess.PIPE
)
assert bytes(Path(sys.prefix, "lib/libgdnkit_ggml_preload.so").resolve()) in mapped
print("gdnkit", gdnkit.__version__, "works, on", plan.kernel_for(2048).name)
