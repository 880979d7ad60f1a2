"""Each model family's layer: its options, and views of its projections."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor


class Projections(NamedTuple):
    """The raw inputs of the fused layer, each [B, T, ...]."""

    q: Tensor
    k: Tensor
    v: Tensor
    g: Tensor
    beta: Tensor
    z: Tensor


class Family(NamedTuple):
    options: Callable[[Any], dict[str, Any]]  # the fields of Plan that differ between families
    project: Callable[[Any, Tensor], Projections]
    gate_parameters: Callable[[Any], tuple[Tensor, Tensor]]  # A_log and dt_bias
    norm: str  # names of submodules
    output_projection: str


def _heads(rows: Tensor, width: int) -> Tensor:
    return rows.view(*rows.shape[:-1], rows.shape[-1] // width, width)


def _gated_delta_options(layer: Any) -> dict[str, Any]:
    return {
        "key_heads": layer.num_k_heads,
        "value_heads": layer.num_v_heads,
        "key_dim": layer.head_k_dim,
        "value_dim": layer.head_v_dim,
        "beta_form": "2sigmoid" if getattr(layer, "allow_neg_eigval", False) else "sigmoid",
    }


def _gated_delta_parameters(layer: Any) -> tuple[Tensor, Tensor]:
    return layer.A_log, layer.dt_bias


def _project_qwen3_5(layer: Any, x: Tensor) -> Projections:
    q, k, v = layer.in_proj_qkv(x).split([layer.key_dim, layer.key_dim, layer.value_dim], dim=-1)
    return Projections(
        _heads(q, layer.head_k_dim),
        _heads(k, layer.head_k_dim),
        _heads(v, layer.head_v_dim),
        layer.in_proj_a(x),
        layer.in_proj_b(x),
        _heads(layer.in_proj_z(x), layer.head_v_dim),
    )


def _project_qwen3_next(layer: Any, x: Tensor) -> Projections:
    """Rows hold q, k, v and z for one key head after another, so value heads take two axes."""
    group = layer.num_v_heads // layer.num_k_heads
    widths = [layer.head_k_dim] * 2 + [group * layer.head_v_dim] * 2
    q, k, v, z = _heads(layer.in_proj_qkvz(x), sum(widths)).split_with_sizes(widths, dim=-1)
    beta, g = _heads(layer.in_proj_ba(x), 2 * group).chunk(2, dim=-1)
    return Projections(q, k, _heads(v, layer.head_v_dim), g, beta, _heads(z, layer.head_v_dim))


def _project_olmo_hybrid(layer: Any, x: Tensor) -> Projections:
    return Projections(
        _heads(layer.q_proj(x), layer.head_k_dim),
        _heads(layer.k_proj(x), layer.head_k_dim),
        _heads(layer.v_proj(x), layer.head_v_dim),
        layer.a_proj(x),
        layer.b_proj(x),
        _heads(layer.g_proj(x), layer.head_v_dim),
    )


def _kimi_options(layer: Any) -> dict[str, Any]:
    return {
        "key_heads": layer.num_heads,
        "value_heads": layer.num_heads,
        "key_dim": layer.head_dim,
        "value_dim": layer.head_dim,
        "beta_form": "sigmoid",
        "per_channel_gate": True,
    }


def _kimi_parameters(layer: Any) -> tuple[Tensor, Tensor]:
    return layer.forget_gate.A_log.view(-1), _heads(layer.forget_gate.dt_bias, layer.head_dim)


def _project_kimi(layer: Any, x: Tensor) -> Projections:
    return Projections(
        _heads(layer.q_proj(x), layer.head_dim),
        _heads(layer.k_proj(x), layer.head_dim),
        _heads(layer.v_proj(x), layer.head_dim),
        _heads(layer.forget_gate.f_b_proj(layer.forget_gate.f_a_proj(x)), layer.head_dim),
        layer.b_proj(x),
        _heads(layer.g_b_proj(layer.g_a_proj(x)), layer.head_dim),
    )


_QWEN3_5 = Family(
    _gated_delta_options, _project_qwen3_5, _gated_delta_parameters, "norm", "out_proj"
)

FAMILIES = {
    "Qwen3_5GatedDeltaNet": _QWEN3_5,
    "Qwen3_5MoeGatedDeltaNet": _QWEN3_5,
    "Qwen3NextGatedDeltaNet": _QWEN3_5._replace(project=_project_qwen3_next),
    "OlmoHybridGatedDeltaNet": Family(
        _gated_delta_options, _project_olmo_hybrid, _gated_delta_parameters, "o_norm", "o_proj"
    ),
    "KimiLinearDeltaAttention": Family(
        _kimi_options, _project_kimi, _kimi_parameters, "o_norm", "o_proj"
    ),
}


def family_of(module: object) -> Family | None:
    """Subclasses and remote code of the same name may compute something else, so they have none."""
    kind = type(module)
    return FAMILIES.get(kind.__name__) if kind.__module__.startswith("transformers.") else None
