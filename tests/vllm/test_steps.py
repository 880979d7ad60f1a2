"""What the engine cannot run on this platform: drafts, padding, a GPU and its graphs."""

import contextlib
from types import SimpleNamespace

import pytest
import torch
from vllm.model_executor.layers.mamba import mamba_utils
from vllm.v1.attention import selector

from bench.gpu.device import opened, why_unavailable
from checkpoints import STOCK_HEADS
from oracle import assert_close
from server import DRAFTS, Part, Request, common_metadata, split
from spy import multiply_row_by_row

FAMILIES = ["qwen3_5", "qwen3_next", "kimi_linear"]


@pytest.fixture
def emulator(vllm_in_this_process, monkeypatch):
    """The plug-in takes the platform for a GPU, and its kernels run on the emulator."""
    assert why_unavailable("emulator") is None
    platform = SimpleNamespace(device_type="cuda", is_cpu=lambda: False)
    monkeypatch.setattr("gdnkit._vllm.layers.current_platform", platform)
    with opened("emulator") as device:
        yield device


@pytest.fixture(params=["cpu", "emulator"])
def device(request):
    if request.param == "emulator":
        request.getfixturevalue("emulator")
    return {"cpu": "cpu", "emulator": "cuda:0"}[request.param]


@pytest.fixture(params=["SD", "DS"])
def history_layout(request, monkeypatch):
    monkeypatch.setattr(mamba_utils, "get_conv_state_layout", lambda: request.param)


@torch.no_grad()
def assert_outputs(reference, parts, outputs, tolerance=2e-4):
    """`reference` is transformers' layer. It gets each request's tokens from the first on."""
    for part, found in zip(parts, split(parts, outputs), strict=True):
        expected = reference(torch.stack(part.request.inputs).float()[None])[0]
        assert_close(found, expected[-part.length :], tolerance)


def checked_step(server, reference, parts, padding=0, tolerance=2e-4):
    before = server.pages.clone()
    outputs = server.step(parts, padding)
    assert_outputs(reference, parts, outputs, tolerance)
    assert not outputs[len(outputs) - padding :].any()
    theirs = {block for part in parts for block in part.request.blocks}
    others = [block for block in range(len(before)) if block not in theirs]
    assert torch.equal(server.pages[others], before[others])


def steps_with_drafts(server):
    """Yields each step's parts, and then accepts some of their drafts."""
    a, b, c, d = (server.new_request() for _ in range(4))
    full = DRAFTS + 1
    for parts, accepted in [
        ([Part(a, 20), Part(b, 1)], []),
        ([Part(a, full, True), Part(b, full, True)], [1, full]),
        ([Part(a, full, True), Part(b, 2, True)], [3, 2]),
        ([Part(b, 1, True), Part(a, 3, True)], [1, 2]),
        ([Part(a, full, True), Part(c, 17), Part(b, 3, True), Part(d, 1)], [2, 3]),
        ([Part(d, 1), Part(b, full, True), Part(a, 1, True), Part(c, 5)], [2, 1]),
        ([Part(request, full, True) for request in (d, c, b, a)], [1, 1, 1, 1]),
        ([Part(a, 1), Part(b, 1)], []),
    ]:
        yield parts
        for part, count in zip((part for part in parts if part.drafts), accepted, strict=True):
            part.request.accept(count, part.length)


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_prefills_and_decodes(family, padding, device, serve):
    server, reference = serve(family)
    assert server.layer.plan.device == device
    a, b, c = (server.new_request() for _ in range(3))
    for parts in (
        [Part(a, 40), Part(b, 1)],
        [Part(b, 1), Part(a, 2), Part(c, 13)],
        [Part(c, 1), Part(a, 1), Part(b, 1)],
    ):
        checked_step(server, reference, parts, padding)


@pytest.mark.parametrize("family", FAMILIES)
def test_drafts(family, device, history_layout, serve):
    server, reference = serve(family, drafts=DRAFTS)
    for number, parts in enumerate(steps_with_drafts(server)):
        checked_step(server, reference, parts, padding=number % 3)


@pytest.mark.parametrize(
    ("family", "sizes"), [("qwen3_5", STOCK_HEADS), ("kimi_linear", {"linear_head_dim": 64})]
)
def test_int16_states(family, sizes, device, serve, monkeypatch):
    monkeypatch.setenv("GDNKIT_VLLM_STATES", "int16")
    server, reference = serve(family, sizes, drafts=DRAFTS)
    assert server.layer.cache().pool.state.dtype == torch.uint8
    for parts in steps_with_drafts(server):
        checked_step(server, reference, parts, padding=1, tolerance=1e-3)
    for _ in range(10):  # more decodes than a slot's log holds
        checked_step(server, reference, parts, tolerance=1e-3)


@pytest.mark.parametrize("drafts", [0, DRAFTS])
@pytest.mark.parametrize("family", ["qwen3_5", "kimi_linear"])
def test_a_captured_graph_follows_later_steps(family, drafts, emulator, serve):
    server, reference = serve(family, drafts=drafts)
    server.builder.use_full_cuda_graph = True
    width, batch = drafts + 1, 4
    dummy = common_metadata([width] * batch, [0] * batch, [[0] * width] * batch)
    dummy.is_prefilling[:] = False
    metadata = server.builder.build_for_cudagraph_capture(dummy)
    hidden = torch.randn(batch * width, server.layer.hidden_size)
    server.pages[0] = 0
    server.forward(metadata, hidden)  # vLLM warms up first
    with emulator.cuda.graph(graph := emulator.cuda.CUDAGraph()):
        outputs = server.forward(metadata, hidden)

    requests = [server.new_request() for _ in range(3)]
    server.step([Part(request, 6) for request in requests])
    for accepted, chosen in (1, requests), (width, requests[::-1]), (1, requests[1:2]):
        parts = [Part(request, width, bool(drafts)) for request in chosen]
        server.metadata(parts, batch - len(parts))  # it fills the buffers that were captured
        hidden.copy_(server.new_inputs(parts, len(hidden)))
        with torch.no_grad():
            graph.replay()
        assert_outputs(reference, parts, outputs)
        for request in chosen:
            request.accept(accepted, width)
    assert not server.pages[0].any()


@pytest.mark.parametrize("drafts", [0, DRAFTS])
@pytest.mark.parametrize("first", [0, 1])
def test_takes_turns_with_vllms_kernels_on_one_cache(first, drafts, history_layout, serve):
    """vLLM's CPU kernels take bf16 alone, and it reorders the convolution's weights for them."""
    server, reference = serve("qwen3_5", STOCK_HEADS, dtype="bfloat16", drafts=drafts)
    assert hasattr(server.layer.conv1d, "_cpu_unpacked_conv_weight")
    server.pages.zero_()
    a, b = server.new_request(), server.new_request()
    plain = [[Part(a, 70)], [Part(a, 1), Part(b, 9)], [Part(a, 1), Part(b, 1)], [Part(b, 5)]]
    plans = server.layer.plan, None
    for number, parts in enumerate(steps_with_drafts(server) if drafts else plain):
        server.layer.plan = plans[(first + number) % 2]
        checked_step(server, reference, parts, tolerance=3e-2)


def test_states_are_transposed_where_vllm_would_use_triton(request, serve):
    def state_after_a_prompt(**options):
        server, _ = serve("qwen3_5", **options)
        torch.manual_seed(1)
        server.step([Part(prompted := server.new_request(), 9)])
        return server.layer.kv_cache[1][prompted.blocks[0]]

    on_cpu = state_after_a_prompt()
    heads, values, keys = on_cpu.shape
    transposed = on_cpu.view(heads, keys, values).mT
    assert_close(state_after_a_prompt(dtype="float16"), transposed, 1e-2)
    request.getfixturevalue("emulator")
    assert_close(state_after_a_prompt(), transposed, 1e-4)


@pytest.mark.parametrize("precision", ["reproducible", "precise"])
@pytest.mark.parametrize("family", ["qwen3_5", "kimi_linear"])
def test_only_reproducible_gives_drafts_the_bits_of_a_prompt(
    family, precision, device, serve, monkeypatch
):
    monkeypatch.setenv("GDNKIT_VLLM_PRECISION", precision)
    server, _ = serve(family, drafts=DRAFTS)
    multiply_row_by_row(server.layer)
    spare, same = server.new_request(), []
    for parts in steps_with_drafts(server):
        for part, found in zip(parts, split(parts, server.step(parts)), strict=True):
            inputs = torch.stack(part.request.inputs)
            at_once = server.forward(server.metadata([Part(spare, len(inputs))]), inputs)
            same.append(torch.equal(found, at_once[-part.length :]))
    assert all(same) == (precision == "reproducible")


@pytest.mark.parametrize("precision", ["reproducible", "precise"])
def test_the_batch_invariant_mode_accepts_only_reproducible(precision, serve, monkeypatch):
    monkeypatch.setenv("GDNKIT_VLLM_PRECISION", precision)
    server, _ = serve("qwen3_5")
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    selector._cached_get_mamba_attn_backend.cache_clear()
    refused = pytest.raises(RuntimeError, match="batch_invariant mode is not supported")
    with contextlib.nullcontext() if precision == "reproducible" else refused:
        assert server.layer.get_attn_backend().supports_batch_invariance()


def test_kimis_bounded_gate(serve):
    server, reference = serve("kimi_linear", {"gate_lower_bound": -2.0})
    gate = reference.forget_gate

    def bounded(hidden):
        raw = (gate.f_b_proj(gate.f_a_proj(hidden)) + gate.dt_bias).unflatten(2, (4, -1))
        return -2.0 * torch.sigmoid(gate.A_log.exp() * raw)

    gate.forward = bounded
    checked_step(server, reference, [Part(server.new_request(), 20)])


def test_follows_weights_and_an_epsilon_that_change_later(serve):
    server, reference = serve("kimi_linear")
    checked_step(server, reference, [Part(server.new_request(), 5)])
    server.layer.o_norm.eps = reference.o_norm.variance_epsilon = 0.01
    for layer in server.layer, reference:
        layer.conv1d.weight.data = -layer.conv1d.weight.data
    checked_step(server, reference, [Part(server.new_request(), 5)])


def test_takes_an_input_that_was_quantized_ahead(serve):
    """It stands in for the hidden states in the large projection, and in that one only."""
    server, reference = serve("qwen3_5")
    parts = [Part(server.new_request(), 7)]
    forward = server.layer.forward_cuda
    server.layer.forward = lambda hidden: forward(hidden, qkvz_input=2 * hidden)
    for projection in reference.in_proj_qkv, reference.in_proj_z:
        projection.weight.data *= 2
    checked_step(server, reference, parts)


def test_a_run_that_measures_memory_computes_but_leaves_the_cache(serve):
    server, reference = serve("qwen3_5")
    parts, before = [Part(server.new_request(), 9)], server.pages.clone()
    assert_outputs(reference, parts, server.forward(None, server.new_inputs(parts, 9)))
    assert torch.equal(server.pages, before)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("length", [1, 5])
def test_a_dummy_step_on_block_0_leaves_the_cache(batch, length, device, serve):
    server, _ = serve("qwen3_5")
    before = server.pages.clone()
    outputs = server.step([Part(Request([0]), length) for _ in range(batch)])
    assert outputs.isfinite().all() and torch.equal(server.pages, before)
