"""Each model family's layer: its options, and views of its projections.

Projections are called in the order of transformers, so that their dropout draws the same numbers
when gradient checkpointing repeats a fused call in the original code.
"""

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
    # The options of the gate, if the layer has a submodule `forget_gate` for it.
    gate_options: Callable[[Any], dict[str, Any]] | None = None

    def bypassed_parts(self) -> dict[str, str]:
        """The submodules that the fused layer stands in for, and how their classes' names end."""
        if self.gate_options is None:
            return {self.norm: "RMSNormGated"}
        return {self.norm: "RMSNormGated", "forget_gate": "ForgetGate"}


def _heads(rows: Tensor, width: int) -> Tensor:
    *axes, channels = rows.shape
    return rows.view(*axes, channels // width, width)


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


def _gated_delta_heads(
    layer: Any, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, z: Tensor
) -> Projections:
    keys, values = layer.head_k_dim, layer.head_v_dim
    return Projections(
        _heads(q, keys), _heads(k, keys), _heads(v, values), g, beta, _heads(z, values)
    )


def _project_qwen3_5(layer: Any, x: Tensor) -> Projections:
    widths = layer.key_dim, layer.key_dim, layer.value_dim
    q, k, v = layer.in_proj_qkv(x).split_with_sizes(widths, dim=-1)
    z, beta, g = layer.in_proj_z(x), layer.in_proj_b(x), layer.in_proj_a(x)
    return _gated_delta_heads(layer, q, k, v, g, beta, z)


def _project_qwen3_next(layer: Any, x: Tensor) -> Projections:
    """Rows hold q, k, v and z for one key head after another, so value heads take two axes."""
    group = layer.num_v_heads // layer.num_k_heads
    widths = [layer.head_k_dim] * 2 + [group * layer.head_v_dim] * 2
    q, k, v, z = _heads(layer.in_proj_qkvz(x), sum(widths)).split_with_sizes(widths, dim=-1)
    beta, g = _heads(layer.in_proj_ba(x), 2 * group).chunk(2, dim=-1)
    return Projections(q, k, _heads(v, layer.head_v_dim), g, beta, _heads(z, layer.head_v_dim))


def _project_olmo_hybrid(layer: Any, x: Tensor) -> Projections:
    q, k, v = layer.q_proj(x), layer.k_proj(x), layer.v_proj(x)
    beta, g, z = layer.b_proj(x), layer.a_proj(x), layer.g_proj(x)
    return _gated_delta_heads(layer, q, k, v, g, beta, z)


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


def _kimi_heads(
    layer: Any, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, z: Tensor
) -> Projections:
    q, k, v, g, z = (_heads(rows, layer.head_dim) for rows in (q, k, v, g, z))
    return Projections(q, k, v, g, beta, z)


def _project_kimi(layer: Any, x: Tensor) -> Projections:
    q, k, v = layer.q_proj(x), layer.k_proj(x), layer.v_proj(x)
    g = layer.forget_gate.f_b_proj(layer.forget_gate.f_a_proj(x))
    return _kimi_heads(layer, q, k, v, g, layer.b_proj(x), layer.g_b_proj(layer.g_a_proj(x)))


def _project_bailing(layer: Any, x: Tensor) -> Projections:
    q, k, v = layer.q_proj(x), layer.k_proj(x), layer.v_proj(x)
    g = layer.forget_gate.f_proj(x)
    return _kimi_heads(layer, q, k, v, g, layer.b_proj(x), layer.g_proj(x))


def _bounded_by(bound: float | None) -> dict[str, Any]:
    return {"gate": "softplus"} if bound is None else {"gate": "bounded", "gate_bound": bound}


def _kimi_gate(gate: Any) -> dict[str, Any]:
    return _bounded_by(None)


def _glm_gate(gate: Any) -> dict[str, Any]:
    return _bounded_by(gate.safe_gate_lower_bound)


def _bailing_gate(gate: Any) -> dict[str, Any]:
    return _bounded_by(gate.lower_bound if gate.safe_gate else None)


_QWEN3_5 = Family(
    _gated_delta_options, _project_qwen3_5, _gated_delta_parameters, "norm", "out_proj"
)
_KIMI = Family(_kimi_options, _project_kimi, _kimi_parameters, "o_norm", "o_proj", _kimi_gate)

# By transformers' folder under models/, and the layer's class.
FAMILIES = {
    ("qwen3_5", "Qwen3_5GatedDeltaNet"): _QWEN3_5,
    ("qwen3_5_moe", "Qwen3_5MoeGatedDeltaNet"): _QWEN3_5,
    ("qwen3_next", "Qwen3NextGatedDeltaNet"): _QWEN3_5._replace(project=_project_qwen3_next),
    ("qwen4", "Qwen4TextGatedDeltaNet"): _QWEN3_5,
    ("qwen4_moe", "Qwen4MoeTextGatedDeltaNet"): _QWEN3_5,
    ("qwen4_exp", "Qwen4ExpTextGatedDeltaNet"): _QWEN3_5,
    ("lara_mini", "LaraMiniGatedDeltaNet"): _QWEN3_5,
    ("olmo_hybrid", "OlmoHybridGatedDeltaNet"): Family(
        _gated_delta_options, _project_olmo_hybrid, _gated_delta_parameters, "o_norm", "o_proj"
    ),
    ("kimi_linear", "KimiLinearDeltaAttention"): _KIMI,
    ("glm5_next", "Glm5NextTextLinearAttention"): _KIMI._replace(gate_options=_glm_gate),
    ("bailing_hybrid", "BailingHybridDeltaAttention"): _KIMI._replace(
        project=_project_bailing, gate_options=_bailing_gate
    ),
}


def modeling_module(folder: str) -> str:
    return f"transformers.models.{folder}.modeling_{folder}"


_BY_CLASS = {(modeling_module(folder), name): family for (folder, name), family in FAMILIES.items()}


def family_of(module: object) -> Family | None:
    """Subclasses and remote code of the same name may compute something else, so they have none."""
    kind = type(module)
    return _BY_CLASS.get((kind.__module__, kind.__name__))
