"""An engine in a process of its own, since vLLM loads its plug-ins once and cannot unload them."""

import concurrent.futures
import multiprocessing
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

LOOPBACK_ONLY = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "HF_HUB_OFFLINE": "1",
}

_llm: Any = None  # in the engine's process


class Engine:
    """`setting` is gdnkit's precision, as in "fast" or "fast+int16", or None for stock vLLM.

    `options` are those of `vllm.LLM`.
    """

    def __init__(
        self,
        model: Path,
        setting: str | None,
        prepare: Callable[[], None] | None = None,
        **options: Any,
    ) -> None:
        precision, _, states = (setting or "").partition("+")
        environment = LOOPBACK_ONLY | {
            "GDNKIT_VLLM": "1" if precision else "0",
            "GDNKIT_VLLM_PRECISION": precision,
            "GDNKIT_VLLM_STATES": states,
        }
        self._process = concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        )
        self._process.submit(_start, environment, model, prepare, options).result()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """function(llm, *args), in the engine's process."""
        return self._process.submit(_call, function, *args).result()

    def close(self) -> None:
        self._process.submit(_stop).result()
        self._process.shutdown()


def _start(
    environment: dict[str, str],
    model: Path,
    prepare: Callable[[], None] | None,
    options: dict[str, Any],
) -> None:
    global _llm
    os.environ.update(environment)
    import vllm

    if prepare:
        prepare()
    _llm = vllm.LLM(str(model), skip_tokenizer_init=True, **options)


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(_llm, *args)


def _stop() -> None:
    _llm.llm_engine.engine_core.shutdown()
