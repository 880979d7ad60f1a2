"""Keeps packed samples apart in a model's attention layers too.

Without flash attention, those learn of the samples only from position ids that start again, and
only if there is neither a cache nor a mask. transformers alone cannot serve such a call on a CPU,
in the layers that gdnkit replaces, so it is for gdnkit to see that the answer is right.
"""

from typing import Any

import torch
import transformers

from gdnkit._tracing import is_compiling
from gdnkit._transformers.families import family_of
from gdnkit._transformers.forward import switch_of
from gdnkit._transformers.packing import bounds_of_samples, is_packed
from gdnkit._transformers.release import is_at_least

_ALL_PARTS_KNOW_OF_SAMPLES = is_at_least("5.26")


def update_hook(model: Any, layers: Any) -> None:
    """`layers` is the model's attribute of that name. It has the hook while one is switched."""
    if not isinstance(layers, torch.nn.ModuleList) or not hasattr(model, "config"):
        return
    for key in [key for key, hook in model._forward_pre_hooks.items() if hook is keep_apart]:
        del model._forward_pre_hooks[key], model._forward_pre_hooks_with_kwargs[key]
    if any(family_of(module) and switch_of(module) for module in layers.modules()):
        model.register_forward_pre_hook(keep_apart, with_kwargs=True)


def keep_apart(model: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if not is_packed(keywords):
        return None
    if "flash" in model.config._attn_implementation and keywords.get("cu_seq_lens_q") is not None:
        return None
    _check_parts(model.config)
    names = ("input_ids", "attention_mask", "position_ids")
    keywords = dict(zip(names, arguments, strict=False)) | keywords
    if len(arguments) > 3 or any(keywords.get(n) is not None for n in ("cache", "past_key_values")):
        raise ValueError("cache: found one, with which attention would mix the packed samples")
    if (mask := keywords.get("attention_mask")) is not None:
        if not isinstance(mask, torch.Tensor) or mask.ndim != 2:
            return None  # the caller has spelt out who sees whom
        if not mask.all():
            raise ValueError("attention_mask: found padding, expected none among packed samples")

    x = keywords["inputs_embeds" if keywords.get("input_ids") is None else "input_ids"]
    bounds = bounds_of_samples(x, keywords)
    tokens = torch.arange(x.shape[0] * x.shape[1], device=x.device)
    samples = torch.searchsorted(bounds, tokens, right=True, out_int32=True) - 1
    positions = (tokens - bounds[samples]).view(x.shape[:2])
    if (given := keywords.get("position_ids")) is not None and not is_compiling():
        _check_positions(given, positions)
    # Indexed attention reads the bounds, and Qwen4's embeddings of n-grams the samples' numbers.
    marks = {
        "position_ids": positions,
        "cu_seq_lens_q": bounds,
        "seq_idx": samples.view_as(positions),
    }
    missing = {name: value for name, value in marks.items() if keywords.get(name) is None}
    return (), keywords | missing | {"attention_mask": None, "use_cache": False}


def _check_parts(config: Any) -> None:
    """Before 5.26, GLM's indexed attention and Qwen4-Exp's embeddings take a row for a sample."""
    if _ALL_PARTS_KNOW_OF_SAMPLES:
        return
    if config.model_type == "glm5_next_text" or getattr(config, "ple_layer_ids", None):
        raise ValueError(
            f"transformers: found {transformers.__version__}, whose {config.model_type} would mix "
            "the packed samples; expected 5.26 or later"
        )


def _check_positions(given: torch.Tensor, positions: torch.Tensor) -> None:
    # Of the rows for images' positions, only a fourth in front reaches the mask.
    text = given[0] if given.ndim == 3 and len(given) == 4 else given
    if text.ndim != 2 or ((text.diff() == 1) != (positions.diff() == 1)).any():
        raise ValueError("position_ids: expected them to start again at each packed sample")
