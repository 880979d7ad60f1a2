"""What the plug-in is asked for, what it can serve, and the lines that say so."""

import functools
import logging
import os
from typing import Any, cast, get_args

import torch

from gdnkit._plan import Precision

VERSION = "0.35.0"  # the layers, their metadata and their caches are private to a release

_logger = logging.getLogger("vllm.gdnkit")  # under vLLM's handlers and levels


@functools.cache
def tell(message: str, level: int = logging.INFO) -> None:
    """Once, though every layer of a model has the same to say."""
    _logger.log(level, "gdnkit: %s", message)


def tell_kept(reason: str) -> None:
    tell(f"keeping vLLM's own layer: {reason}", logging.WARNING)


def chosen_precision() -> Precision:
    name = os.environ.get("GDNKIT_VLLM_PRECISION") or "precise"
    if name not in get_args(Precision):
        raise ValueError(
            f"GDNKIT_VLLM_PRECISION: found {name!r}, expected precise, fast or reproducible"
        )
    return cast(Precision, name)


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
