"""Tensors that are not plain memory are refused, wherever they come in."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.testing._internal.two_tensor import TwoTensor

import gdnkit
from oracle import inputs

PLAN = gdnkit.Plan(key_heads=2, value_heads=4, key_dim=16, value_dim=24)


class Observed(torch.Tensor):
    """It sees every operator, and keeps its values in its own memory."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return super().__torch_dispatch__(function, types, args, kwargs or {})


def freed(whole):
    view = whole[1]
    whole.untyped_storage().resize_(0)
    return view


# Each makes the second half of `whole`, so that its address is not simply null.
KINDS = {
    "collective": lambda whole: AsyncCollectiveTensor(whole)[1],
    "fake": lambda whole: FakeTensorMode().from_tensor(whole)[1],
    "functional": lambda whole: torch._to_functional_tensor(whole[1]),
    "zero": lambda whole: torch._efficientzerotensor(whole.shape)[1],
    "freed": freed,
    "wrapper": lambda whole: TwoTensor(whole, whole.clone())[1],
    "mkldnn": lambda whole: whole[1].to_mkldnn(),
    "jagged": lambda whole: torch.nested.as_nested_tensor(whole[1], layout=torch.jagged),
    "nested": lambda whole: torch.nested.as_nested_tensor(whole[1]),
}


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["q", "v", "g", "pool", "out"])
def test_a_tensor_without_plain_memory_is_refused(kind, name):
    x = inputs() | {"pool": torch.zeros(2, 4, 16, 24), "out": torch.zeros(2, 20, 4, 24)}
    x[name] = KINDS[kind](torch.stack([x[name]] * 2))
    field = {"pool": "state_in", "out": "o"}.get(name, name)
    with pytest.raises(TypeError, match=f"^{field}: "):
        PLAN.run(**x)


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.functionalize])
def test_function_transforms_are_refused(transform):
    x = inputs()
    whole = torch.stack([x.pop("g")] * 2)
    if transform is torch.func.vmap:
        whole = torch.stack([whole] * 3)
    with pytest.raises(TypeError, match="^g: "):
        transform(lambda g: PLAN.run(**x, g=g[1]))(whole)


def test_parameters_and_plain_subclasses_are_memory():
    class Tagged(torch.Tensor):
        pass

    x = inputs()
    expected = PLAN.run(**x)
    parameter = torch.nn.Parameter(x["g"], requires_grad=False)
    for g in parameter, x["g"].as_subclass(Tagged), x["g"].as_subclass(Observed):
        assert torch.equal(PLAN.run(**x | {"g": g}), expected)
