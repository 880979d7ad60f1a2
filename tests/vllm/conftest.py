import os
import sys
from pathlib import Path

import pytest

from bench.vllm_engine.process import LOOPBACK_ONLY

pytest.register_assert_rewrite("oracle")

os.environ.update(LOOPBACK_ONLY)  # before vLLM is imported
os.environ["VLLM_KIMI_K3_GEMM_AR"] = "0"  # it needs CUTLASS


@pytest.fixture(scope="session", autouse=True)
def caches_of_this_run(tmp_path_factory):
    """Only what vLLM has learnt of its own classes is kept, which takes half a minute for each."""
    root, kept = tmp_path_factory.mktemp("cache"), Path(sys.prefix) / "modelinfos"
    kept.mkdir(exist_ok=True)
    (root / kept.name).symlink_to(kept)
    os.environ["VLLM_CACHE_ROOT"] = str(root)


@pytest.fixture(scope="session")
def vllm_in_this_process(tmp_path_factory):
    """With the plug-in, and a world of one rank."""
    import vllm.v1.worker.cpu.shm  # noqa: F401  # as a CPU worker: stand-ins for CUDA's streams
    from vllm import distributed
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.plugins import load_general_plugins

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GDNKIT_VLLM", "1")
        load_general_plugins()
    store = tmp_path_factory.mktemp("ranks") / "store"
    with set_current_vllm_config(VllmConfig()):
        distributed.init_distributed_environment(1, 0, f"file://{store}", 0, "gloo")
        distributed.initialize_model_parallel()
    yield
    distributed.destroy_model_parallel()
    distributed.destroy_distributed_environment()


@pytest.fixture
def serve(vllm_in_this_process, tmp_path):
    """Makes a `Server` and transformers' layer with the same weights."""
    import checkpoints
    from gdnkit._vllm import support
    from models import first_layer
    from server import Server, engine_config

    def serve(family, sizes=(), adjust=None, **options):
        folder = tmp_path / family
        model = checkpoints.save(folder, family, **dict(sizes))
        config = engine_config(folder, **options)
        if adjust:
            adjust(config)
        return Server(config), first_layer(model)

    support.tell.cache_clear()
    return serve
