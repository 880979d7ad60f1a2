"""The way from Python to a GPU's kernels, on a card if there is one and else on the emulator.

GDNKIT_TEST_GPU (cuda, hip or emulator) names the device, and makes its absence a failure.
"""

import dataclasses
import os
import pickle
from typing import NamedTuple

import pytest
import torch

import gdnkit
from bench.gpu.device import opened, why_unavailable
from gdnkit import _gpu
from oracle import assert_close, inputs, packed, recurrence

SIZES = {"key_heads": 2, "value_heads": 4, "key_dim": 16, "value_dim": 24}
LAYER = SIZES | {"conv_width": 4, "gated_norm": True, "qk_l2norm": True}
CHANNELS = 2 * 2 * 16 + 4 * 24
TOLERANCE = 1e-4  # of `precise` on a GPU
FAULT_CU_SEQLENS, FAULT_READ_SLOTS, FAULT_LAST_ACCEPTED = 1, 2, 64


class Launch(NamedTuple):
    workspace_bytes: int
    stream: int


@pytest.fixture
def gpu():
    required = os.environ.get("GDNKIT_TEST_GPU")
    name = required or (_gpu.platform() if torch.cuda.is_available() else "emulator")
    if reason := why_unavailable(name):
        (pytest.fail if required else pytest.skip)(reason)
    with opened(name) as device:
        yield device
        device.cuda.synchronize()  # so that a fault is blamed on its own test


@pytest.fixture
def put(gpu):
    """Copies a tensor, a list of integers, or a dict or pool of those, to the device."""

    def put(value):
        if isinstance(value, dict):
            return {name: put(each) for name, each in value.items()}
        if isinstance(value, gdnkit.Pool):
            return gdnkit.Pool(put(value.state), put(value.history))
        if isinstance(value, list):
            value = torch.tensor(value, dtype=torch.int32)
        return value.to(gpu.memory, copy=True)

    return put


@pytest.fixture
def plan(gpu):
    return gdnkit.Plan(**SIZES, device="cuda")


@pytest.fixture
def launches(gpu):
    """What the library asks for and is given, call by call."""
    seen, call = [], _gpu.call

    def watch(function, arrays, index):
        def run(arrays, threads, launch):
            def watched_launch(size):
                addresses = launch(size)
                seen.append(Launch(size, addresses[1]))
                return addresses

            function(arrays, threads, watched_launch)

        call(run, arrays, index)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_gpu, "call", watch)
        yield seen


@pytest.fixture
def new_memory_holds_nan():
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def layer_operands(length):
    x = packed(length)
    weights = {"conv_weight": torch.randn(CHANNELS, 4), "norm_weight": torch.randn(24)}
    return x | weights | {"z": torch.randn_like(x["v"])}


def layer_pool(slots):
    return gdnkit.Pool(torch.randn(slots, 4, 16, 24), torch.randn(slots, CHANNELS, 3))


def reference(options):
    return gdnkit.Plan(**options, kernel="reference")


def assert_same(found, expected, tolerance=TOLERANCE):
    if isinstance(found, gdnkit.Pool):
        assert torch.equal(found.history.cpu(), expected.history)
        found, expected = found.state, expected.state
    assert_close(found.cpu(), expected, tolerance)


def test_a_plan_takes_the_kernels_of_its_device(gpu, plan):
    assert plan.device == f"cuda:{gpu.cuda.current_device()}"
    for twin in plan, pickle.loads(pickle.dumps(plan)), dataclasses.replace(plan):
        assert twin == plan and twin.kernel_for(1).device == gpu.name
    assert gdnkit.Plan(**SIZES, device=torch.device(plan.device)) == plan
    with pytest.raises(RuntimeError, match="invalid device"):
        gdnkit.Plan(**SIZES, device="cuda:99")


@pytest.mark.parametrize("length", [1, 70])
@pytest.mark.parametrize(
    ("dtype", "precision", "tolerance"),
    [(torch.float32, "precise", TOLERANCE), (torch.bfloat16, "fast", 2e-2)],
)
def test_a_run_agrees_with_the_recurrence(put, length, dtype, precision, tolerance):
    x = {name: value.to(dtype) for name, value in inputs(length=length).items()}
    state = torch.randn(2, 4, 16, 24)
    expected, states = recurrence(**x, initial_state=state)
    pool = put(state)
    o = gdnkit.Plan(**SIZES, device="cuda", precision=precision).run(**put(x), pool=pool)
    assert o.dtype == dtype and o.device == pool.device
    assert_same(o, expected, tolerance)
    assert_same(pool, states[:, -1], tolerance)


@pytest.mark.parametrize("name", ["chunk_gated_delta_rule", "fused_recurrent_kda"])
def test_drop_in_functions_follow_their_tensors(put, launches, name):
    x, state = inputs(length=40, kda="kda" in name), torch.randn(2, 4, 16, 24)
    expected, states = recurrence(**x, initial_state=state)
    o, final = getattr(gdnkit, name)(**put(x), initial_state=put(state), output_final_state=True)
    assert len(launches) == 1
    assert_same(o, expected)
    assert_same(final, states[:, -1])


def test_a_layer_serves_a_padded_batch_from_its_pool(put):
    plan, x = gdnkit.Plan(**LAYER, device="cuda"), layer_operands(45)
    batch = {"cu_seqlens": [0, 1, 41, 43], "slots": [3, 0, 1], "max_seqlen": 40}
    batch |= {"snapshot_at": [20], "snapshot_slots": [4]}
    pool, expected = plan.new_pool(5, like=put(x["q"])), reference(LAYER).new_pool(5, like=x["q"])
    for _ in range(2):  # the second call starts from what the first has left
        o = plan.run(**put(x), **batch, pool=pool, snapshots=pool)
        assert_same(o, reference(LAYER).run(**x, **batch, pool=expected, snapshots=expected), 1e-3)
        assert_same(pool, expected)
        assert (o[43:] == 0).all()


def test_a_compact_pool_decodes_and_moves_to_the_host(put, plan):
    x, first = inputs(length=5), torch.randn(2, 4, 16, 24)
    expected, states = recurrence(**x, initial_state=first)
    pool = plan.new_pool(3, like=put(first), dtype="int16", deferred=2)
    plan.write_state(pool, [2, 0], put(first))
    for t in range(5):
        token = put({name: value[:, t : t + 1] for name, value in x.items()})
        assert_same(plan.run(**token, pool=pool, slots=[2, 0]), expected[:, t : t + 1], 1e-3)
    assert_same(plan.read_state(pool, [2, 0]), states[:, -1], 1e-3)
    assert_same(gdnkit.Plan(**SIZES).read_state(pool.state.cpu(), [2, 0]), states[:, -1], 1e-3)


def test_the_convolution_and_the_norm_run_alone(put):
    plan, x = gdnkit.Plan(**LAYER, device="cuda"), layer_operands(9)
    convolved = {name: x[name] for name in ("q", "k", "v", "conv_weight")}
    batch = {"cu_seqlens": [0, 2, 9], "max_seqlen": 7}
    for found, expected in zip(
        plan.convolve(**put(convolved), **batch),
        reference(LAYER).convolve(**convolved, **batch),
        strict=True,
    ):
        assert_same(found, expected)
    normalized = {name: x[name] for name in ("v", "z", "norm_weight")}
    assert_same(plan.normalize(**put(normalized)), reference(LAYER).normalize(**normalized))


@pytest.mark.parametrize("tree", [{}, {"parent_ids": [-1, 0, 0, 2, -1, -1, 1]}], ids=str)
def test_a_verify_moves_nothing_before_its_commit(put, tree):
    x, expected = layer_operands(7), layer_pool(3)
    batch, pool = {"cu_seqlens": [0, 4, 7], "slots": [2, 0], "max_seqlen": 4} | tree, put(expected)
    o, draft = gdnkit.Plan(**LAYER, device="cuda").verify(**put(x), **batch, pool=pool)
    expected_o, expected_draft = reference(LAYER).verify(**x, **batch, pool=expected)
    assert_same(o, expected_o, 1e-3)
    assert_same(pool, expected, 0)
    draft.commit([3, 1])
    expected_draft.commit([3, 1])
    assert_same(pool, expected)


def test_the_status_word_collects_the_faults_of_each_call(plan, put):
    x, state = inputs(length=3), torch.randn(2, 4, 16, 24)
    expected, states = recurrence(**x, initial_state=state)
    status, pool = put([0]), put(state)
    plan.run(**put(x), state_in=pool, read_slots=[0, 1], status_word=status)
    assert status.item() == 0
    o = plan.run(**put(x), state_in=pool, read_slots=[0, 9], status_word=status)
    assert status.item() == FAULT_READ_SLOTS
    assert_same(o[0], expected[0])

    _, draft = plan.verify(**put(x), pool=pool, status_word=status)
    draft.commit([5, 1])
    assert status.item() == FAULT_READ_SLOTS | FAULT_LAST_ACCEPTED
    assert_same(pool[0], state[0], 0)
    assert_same(pool[1], states[1, 2])


def test_a_sequence_beyond_max_seqlen_is_skipped(plan, put):
    x, status = packed(5), put([0])
    o = plan.run(**put(x), cu_seqlens=[0, 2, 5], max_seqlen=2, status_word=status)
    assert status.item() == FAULT_CU_SEQLENS and (o[2:] == 0).all()
    assert_same(o[:2], reference(SIZES).run(**x)[:2])


def test_a_decode_asks_for_none_of_the_chunked_kernels_workspace(plan, put, launches):
    recurrent = dataclasses.replace(plan, kernel=plan.kernel_for(1).name)
    decode = {"cu_seqlens": range(65), **put(packed(64))}
    recurrent.run(**decode, max_seqlen=1)
    plan.run(**decode, max_seqlen=1)
    plan.run(**decode)
    plan.run(**put(inputs(batch=64, length=1)))
    least, bounded, unbounded, batched = (launch.workspace_bytes for launch in launches)
    assert batched <= bounded == least < unbounded


def test_a_bad_status_word_is_refused(plan, put):
    x = put(packed(1))
    for status in put(torch.zeros(1)), put([]), torch.empty(1, dtype=torch.int32, device="meta"):
        with pytest.raises(ValueError, match="status_word: .* expected one int32"):
            plan.run(**x, status_word=status)
    with pytest.raises(TypeError, match="status_word: found int"):
        plan.run(**x, status_word=0)


def test_tensors_on_the_wrong_side_are_refused(gpu, plan, put):
    if gpu.name == "emulator":
        pytest.skip("the emulator's memory is the host's")
    x = packed(1)
    with pytest.raises(ValueError, match=f"k: found on cpu, expected on {plan.device}"):
        plan.run(**put(x) | {"k": x["k"]})
    with pytest.raises(ValueError, match=f"q: found on {plan.device}, expected on cpu"):
        gdnkit.Plan(**SIZES).run(**put(x))


def test_a_skipped_sequence_gives_zeros(plan, put, new_memory_holds_nan):
    x, bad = put(inputs(batch=1, length=40)), put([0, 99])
    assert torch.empty_like(x["v"]).isnan().all()
    convolve = gdnkit.Plan(**LAYER, device="cuda").convolve
    outputs = [
        plan.run(**x, cu_seqlens=bad),
        plan.verify(**x, parent_ids=[[7] * 40])[0],
        *convolve(x["q"], x["k"], x["v"], cu_seqlens=bad, conv_weight=put(torch.ones(CHANNELS, 4))),
        *gdnkit.fused_recurrent_gated_delta_rule(**x, cu_seqlens=bad, output_final_state=True),
    ]
    wanted = {"output_final_state": True, "return_intermediate_states": True, "chunk_size": 16}
    for use_graph in False, True:
        outputs += gdnkit.chunk_gated_delta_rule(**x, cu_seqlens=bad, use_graph=use_graph, **wanted)
    assert all((output == 0).all() for output in outputs)
    assert (plan.run(**x, cu_seqlens=bad, out=torch.ones_like(x["v"])) == 1).all()


def test_a_call_joins_the_current_stream(gpu, plan, put, launches):
    x, side = inputs(length=40), gpu.cuda.Stream()
    early, late = put(x), put(x | {"v": torch.zeros_like(x["v"])})
    plan.run(**late)  # loading the kernels waits for the whole device
    side.wait_stream(gpu.cuda.current_stream())
    with gpu.cuda.stream(side):
        if gpu.name != "emulator":
            torch.cuda._sleep(10**8)  # kernels on another stream would overtake the copy
        late["v"].copy_(early["v"])
        o = plan.run(**late)
    gpu.cuda.synchronize()
    streams = [gpu.cuda.current_stream().cuda_stream, side.cuda_stream]
    assert [launch.stream for launch in launches] == streams
    assert_same(o, recurrence(**x)[0])


def captured(gpu, step):
    """A graph of `step` and the tensors that it returns, after the usual eager call."""
    step()
    graph = gpu.cuda.CUDAGraph()
    with gpu.cuda.graph(graph):
        results = step()
    return graph, results


def test_a_graph_replays_a_layer_on_new_tokens_and_indices(gpu, put):
    plan, expected = gdnkit.Plan(**LAYER, device="cuda"), layer_pool(4)
    static = put(layer_operands(40) | {"cu_seqlens": [0, 0, 0], "slots": [0, 0]})
    pool, status = put(expected), put([0])
    graph, o = captured(gpu, lambda: plan.run(**static, pool=pool, status_word=status))
    for cu_seqlens, slots in ([0, 1, 40], [3, 1]), ([0, 30, 31], [0, 3]):
        x = {name: value.roll(cu_seqlens[1], 0) for name, value in layer_operands(40).items()}
        x |= {"cu_seqlens": cu_seqlens, "slots": slots}
        for name, value in put(x).items():
            static[name].copy_(value)
        graph.replay()
        assert_same(o, reference(LAYER).run(**x, pool=expected), 1e-3)
        assert_same(pool, expected)
    assert status.item() == 0


def test_there_is_no_backward_pass(plan, put):
    x = put(inputs())
    with pytest.raises(ValueError, match="q: found on a GPU"):
        plan.run(**x | {"v": x["v"].requires_grad_()})
    with pytest.raises(ValueError, match="expected cpu for gdn_backward"):
        plan.kernel_for(1, operation="backward")


def test_a_graph_replays_a_verify_and_its_commit(gpu, plan, put):
    x, state = inputs(length=4), torch.randn(2, 4, 16, 24)
    tokens, pool, accepted, slots = put(x), put(state), put([-1, -1]), put([0, 1])

    def step():
        o, draft = plan.verify(**tokens, pool=pool)
        draft.commit(accepted, write_slots=slots)
        return o

    graph, o = captured(gpu, step)
    for first, second in (2, 0), (1, 3):
        expected, states = recurrence(**x, initial_state=state)
        state = states[[0, 1], [first + 1, second + 1]]
        accepted.copy_(put([first, second]))
        graph.replay()
        assert_same(o, expected)
        assert_same(pool, state)


def test_a_graph_replays_a_drop_in_function_with_its_intermediate_states(gpu, put):
    x = inputs(batch=1, length=40)
    tokens, cu_seqlens = put(x), put([0, 20, 40])
    wanted = {"return_intermediate_states": True, "chunk_size": 16, "use_graph": True}
    graph, (o, _, chunk_states) = captured(
        gpu, lambda: gdnkit.chunk_gated_delta_rule(**tokens, cu_seqlens=cu_seqlens, **wanted)
    )
    cu_seqlens.copy_(put([0, 40, 40]))
    graph.replay()
    expected, states = recurrence(**x)
    assert_same(o, expected)
    assert_same(chunk_states[:, :3], states[:, [0, 16, 32]])
