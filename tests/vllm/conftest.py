import os

import pytest

from bench.vllm_engine.process import LOOPBACK_ONLY

pytest.register_assert_rewrite("oracle")

os.environ.update(LOOPBACK_ONLY)  # before vLLM is imported
