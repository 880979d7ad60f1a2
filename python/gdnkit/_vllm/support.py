"""What the plug-in is asked for, what it can serve, and the lines that say so."""

import functools
import logging
import math
import os
from typing import Any, cast

import torch

from gdnkit._plan import Plan, Precision

VERSION = "0.35.0"  # the layers, their metadata and their caches are private to a release

_logger = logging.getLogger("vllm.gdnkit")  # under vLLM's handlers and levels


@functools.cache
def tell(message: str, level: int = logging.INFO) -> None:
    """Once, though every layer of a model has the same to say."""
    _logger.log(level, "gdnkit: %s", message)


def tell_kept(reason: str) -> None:
    tell(f"keeping vLLM's own layer: {reason}", logging.WARNING)


def _setting(variable: str, default: str, *others: str) -> str:
    value = os.environ.get(variable) or default
    if value not in (default, *others):
        raise ValueError(f"{variable}: found {value!r}, expected {' or '.join([default, *others])}")
    return value


def chosen_precision() -> Precision:
    return cast(Precision, _setting("GDNKIT_VLLM_PRECISION", "precise", "fast", "reproducible"))


def wants_int16_states() -> bool:
    wanted = _setting("GDNKIT_VLLM_STATES", "plain", "int16") == "int16"
    if wanted and chosen_precision() == "reproducible":
        raise ValueError("GDNKIT_VLLM_STATES: found 'int16', expected plain with reproducible")
    return wanted


def compact_bytes(plan: Plan, config: Any, state: torch.dtype) -> int:
    """The size of an int16 slot. ValueError if it cannot take the place of vLLM's state."""
    if config.kv_transfer_config is not None:
        raise ValueError(
            "GDNKIT_VLLM_STATES=int16 is set, and a KV connector would export the states"
        )
    size = plan.new_pool(0, like=torch.empty(0), dtype="int16").state.shape[1]
    room = math.prod(plan.state_shape(1)) * state.itemsize
    if size > room:
        raise ValueError(
            f"GDNKIT_VLLM_STATES=int16 needs {size} bytes, and a {state} state has {room}"
        )
    return size


def engine_obstacle(version: str, platform: Any) -> str | None:
    if version.partition("+")[0] != VERSION:
        return f"found vLLM {version}, expected {VERSION}"
    if not (platform.is_cpu() or platform.is_cuda_alike()):
        return f"there are no kernels for the platform {platform.device_name!r}"
    return None


def config_obstacle(config: Any) -> str | None:
    """For a `VllmConfig`."""
    if config.cache_config.use_replayssm:
        return "--use-replayssm keeps states in a form of its own"
    if config.mamba_config.enable_stochastic_rounding:
        return "--enable-mamba-cache-stochastic-rounding is set, and gdnkit rounds to nearest"
    if config.lora_config is not None:
        return "--enable-lora may wrap parts of the layer"
    if not isinstance(config.additional_config, dict):
        return "additional_config is not a dict, so compiled models could not be told apart"
    return None


def cache_obstacle(
    precision: Precision, inputs: torch.dtype, history: torch.dtype, state: torch.dtype
) -> str | None:
    if precision != "reproducible":
        return None
    if state != torch.float32:
        return f"reproducible needs --mamba-ssm-cache-dtype float32, found {state}"
    if history not in (inputs, torch.float32):
        return f"reproducible needs a --mamba-cache-dtype that holds {inputs}, found {history}"
    return None
