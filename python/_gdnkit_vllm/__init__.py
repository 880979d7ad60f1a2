"""vLLM's entry point. It is outside gdnkit, since every process of every vLLM imports it."""

import os


def register() -> None:
    switch = os.environ.get("GDNKIT_VLLM") or "0"
    if switch not in ("0", "1"):
        raise ValueError(f"GDNKIT_VLLM: found {switch!r}, expected 0 or 1")
    if switch == "1":
        from gdnkit._vllm import install

        install()
