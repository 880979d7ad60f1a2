"""Methods that vLLM adds to each of its workers, to see what gdnkit does there."""

import sys

import torch
from vllm.forward_context import get_forward_context
from vllm.models.kimi_k3 import KimiLinearForCausalLM

# The runner refuses a model that has this. It serves a decode for GPUs that is off by default.
del KimiLinearForCausalLM.get_model_state_cls


class Spy:
    def start_watching(self):
        """Notes every call of a plan. It leaves gdnkit alone unless vLLM has imported it."""
        self.calls_seen = []
        if "gdnkit" not in sys.modules:
            return
        plan_class = sys.modules["gdnkit"].Plan
        run = plan_class.run

        def watched(plan, *tokens, **operands):
            o = run(plan, *tokens, **operands)
            first_layer = next(iter(get_forward_context().no_compile_layers.values()))
            self.calls_seen.append(
                {
                    "value_heads": plan.value_heads,
                    "states": operands["pool"].state.dtype,
                    "lengths": operands["cu_seqlens"].diff().tolist(),
                    "resumed": (operands["read_slots"] >= 0).tolist(),
                    "first_layer": o.flatten(1).tolist() if plan is first_layer.plan else [],
                }
            )
            return o

        plan_class.run = watched

    def take_calls(self):
        calls, self.calls_seen = self.calls_seen, []
        return calls

    def has_imported_gdnkit(self):
        return "gdnkit" in sys.modules

    def multiply_row_by_row(self):
        multiply_row_by_row(self.get_model())


def multiply_row_by_row(model):
    """A CPU's matrix products depend on the batch, and would give the layer other inputs."""

    def linear(x, weight, bias):
        return torch.stack([torch.nn.functional.linear(row.clone(), weight, bias) for row in x])

    for module in model.modules():
        if hasattr(module, "cpu_linear"):
            module.cpu_linear = linear
