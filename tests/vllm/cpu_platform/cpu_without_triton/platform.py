"""On x86 vLLM wants triton-cpu, which is not packaged. This takes its runner for other CPUs."""

from unittest import mock

from vllm.platforms.cpu import CpuPlatform


class CpuWithoutTriton(CpuPlatform):
    @classmethod
    def uses_standalone_cpu_model_runner(cls):
        return True

    @classmethod
    def check_and_update_config(cls, vllm_config):
        from vllm import _cpu_ops

        _cpu_ops._supports_onednn = False  # left out of the library, so PyTorch multiplies
        with mock.patch("vllm.triton_utils.HAS_TRITON", True):  # it only checks for it
            super().check_and_update_config(vllm_config)
