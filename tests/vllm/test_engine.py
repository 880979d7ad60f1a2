"""The real engine, which finds the plug-in by its entry point."""

import contextlib
import re

import pytest
import torch

import checkpoints
from bench.vllm_engine.process import Engine
from models import prompt

OPTIONS = {
    "dtype": "float32",
    "enforce_eager": True,
    "enable_prefix_caching": True,
    "max_model_len": 512,
    "max_num_batched_tokens": 96,  # so that prompts are cut, and share steps with decodes
    "max_num_seqs": 8,
    "kv_cache_memory_bytes": 1 << 26,
    "worker_extension_cls": "spy.Spy",
}
NEW_TOKENS = 12
PROMPTS = [prompt(1, length)[0].tolist() for length in (1, 2, 40, 250, 300)]


def generate_in_engine(llm, prompts):
    from vllm import SamplingParams

    greedy = SamplingParams(temperature=0, max_tokens=NEW_TOKENS, logprobs=0, detokenize=False)
    replies = llm.generate([{"prompt_token_ids": ids} for ids in prompts], greedy, use_tqdm=False)
    return [
        {
            "tokens": list(reply.outputs[0].token_ids),
            "logprobs": [next(iter(top.values())).logprob for top in reply.outputs[0].logprobs],
            "cached": reply.num_cached_tokens,
        }
        for reply in replies
    ]


def ask_in_engine(llm, method):
    return llm.collective_rpc(method)


class Watched(Engine):
    def __init__(self, folder, setting="precise", **options):
        super().__init__(folder, setting, **OPTIONS | options)
        self.ask_workers("start_watching")

    def generate(self, prompts):
        return self.call(generate_in_engine, prompts)

    def ask_workers(self, method):
        return self.call(ask_in_engine, method)


def started(*args, **options):
    return contextlib.closing(Watched(*args, **options))


@torch.no_grad()
def assert_is_transformers_reply(model, ids, reply, tolerance=1e-3):
    """By induction over the tokens, one pass shows that they are the greedy ones."""
    logits = model(torch.tensor([ids + reply["tokens"][:-1]]), use_cache=False).logits
    best = logits[0, -NEW_TOKENS:].log_softmax(-1).max(-1)
    assert reply["tokens"] == best.indices.tolist()
    assert reply["logprobs"] == pytest.approx(best.values.tolist(), abs=tolerance)


def tokens_in(calls):
    return sum(sum(call["lengths"]) for call in calls)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("qwen3_5", {}),
        ("qwen3_5", {"tensor_parallel_size": 2}),
        ("qwen3_next", {"enforce_eager": False}),
        ("kimi_linear", {}),
        ("kimi_linear", {"tensor_parallel_size": 2}),
    ],
    ids=["qwen3_5", "qwen3_5-two-ranks", "qwen3_next-compiled", "kimi", "kimi-two-ranks"],
)
def test_gives_transformers_tokens(family, options, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")  # the ranks may share cores
    model = checkpoints.save(tmp_path, family)
    sharing_a_prefix = [PROMPTS[-1][:280] + tail for tail in PROMPTS[:3]]
    with started(tmp_path, **options) as engine:
        replies = engine.generate(PROMPTS) + engine.generate(sharing_a_prefix)
        workers = engine.ask_workers("take_calls")

    prompts = PROMPTS + sharing_a_prefix
    for ids, reply in zip(prompts, replies, strict=True):
        assert_is_transformers_reply(model, ids, reply)
    assert all(reply["cached"] > 0 for reply in replies[len(PROMPTS) :])

    ranks = options.get("tensor_parallel_size", 1)
    assert len(workers) == ranks
    computed = sum(map(len, prompts)) + sum(NEW_TOKENS - 1 - reply["cached"] for reply in replies)
    for calls in workers:
        assert tokens_in(calls) == computed * model.config.layer_types.count("linear_attention")
        assert {call["value_heads"] for call in calls} == {4 // ranks}
        # Decodes shared steps with the first and with later pieces of prompts.
        kinds = [
            {
                (length > 1, resumed)
                for length, resumed in zip(c["lengths"], c["resumed"], strict=True)
            }
            for c in calls
        ]
        for resumed in False, True:
            assert any({(False, True), (True, resumed)} <= step for step in kinds)


def test_int16_states_pass_through_the_prefix_cache(tmp_path):
    model = checkpoints.save(tmp_path, "qwen3_5", **checkpoints.STOCK_HEADS)
    prompts = [PROMPTS[-1], PROMPTS[-1][:280] + PROMPTS[2]]
    with started(tmp_path, "precise+int16") as engine:
        replies = [engine.generate([ids])[0] for ids in prompts]
        assert {call["states"] for call in engine.ask_workers("take_calls")[0]} == {torch.uint8}
    assert replies[1]["cached"] > 0
    for ids, reply in zip(prompts, replies, strict=True):
        assert_is_transformers_reply(model, ids, reply, tolerance=1e-2)


def test_reproducible_outputs_do_not_depend_on_the_batch_or_the_cuts(tmp_path):
    checkpoints.save(tmp_path, "qwen3_5")
    ids = prompt(1, 80)[0].tolist()

    def first_layers_outputs(prompts):
        replies = engine.generate(prompts)
        calls = [call for call in engine.ask_workers("take_calls")[0] if call["first_layer"]]
        rows = {tuple(row) for call in calls for row in call["first_layer"]}
        return replies, rows, [length for call in calls for length in call["lengths"]]

    with started(tmp_path, "reproducible", enable_prefix_caching=False) as engine:
        engine.ask_workers("multiply_row_by_row")
        (reply,), alone, lengths = first_layers_outputs([ids])
        assert lengths == [80] + [1] * (NEW_TOKENS - 1) and len(alone) == sum(lengths)
        for prompts in (
            [PROMPTS[2], ids, PROMPTS[3]],
            [PROMPTS[3], PROMPTS[0], ids, PROMPTS[1]],
            [ids + reply["tokens"]],  # what was decoded is now prefilled
        ):
            _, rows, lengths = first_layers_outputs(prompts)
            assert 80 not in lengths
            assert alone <= rows


def test_compiled_models_with_and_without_gdnkit_are_cached_apart(tmp_path, capfd):
    """In bf16, which alone vLLM's own CPU layer takes. Near ties flip, so tokens may differ."""
    checkpoints.save(tmp_path, "qwen3_5", **checkpoints.STOCK_HEADS)
    computed = sum(len(ids) + NEW_TOKENS - 1 for ids in PROMPTS)
    first_logprobs, saved = [], []
    for precision in None, "fast":
        with started(tmp_path, precision, dtype="bfloat16", enforce_eager=False) as engine:
            first_logprobs.append([reply["logprobs"][0] for reply in engine.generate(PROMPTS)])
            assert engine.ask_workers("has_imported_gdnkit") == [bool(precision)]
            assert tokens_in(engine.ask_workers("take_calls")[0]) == 2 * computed * bool(precision)
        log = "".join(capfd.readouterr())
        assert log.count("gdnkit: ") == log.count("in precision fast") == bool(precision)
        saved += re.findall(r"saved AOT compiled function to (\S+)", log)
    assert len(set(saved)) == 2
    assert first_logprobs[1] == pytest.approx(first_logprobs[0], abs=0.15)
