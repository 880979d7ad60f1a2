"""Records one linear-attention layer of a Qwen3.5 model, on real text, as a gdnkit case file.

    python examples/record_layer.py README.md -o layer.safetensors
    gdnkit check layer.safetensors

The case holds what the layer gave transformers' delta rule, and as expect.* what it got back.
"""

import argparse
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from safetensors.torch import save_file
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

DEFAULT_MODEL = "Qwen/Qwen3.5-0.8B"


def pretrained(name: str, text: str) -> tuple[Any, list[int], str]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(name)(text).input_ids, name


def seeded(text: str) -> tuple[Any, list[int], str]:
    """The first four layers of the default model, with random weights, reading bytes."""
    torch.manual_seed(0)
    config = transformers.Qwen3_5TextConfig(
        vocab_size=256,
        hidden_size=1024,
        intermediate_size=3584,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=2,
        linear_num_key_heads=16,
        linear_num_value_heads=16,
    )
    about = f"the layer shape of {DEFAULT_MODEL} with seeded, untrained weights"
    return transformers.Qwen3_5ForCausalLM(config).eval(), list(text.encode()), about


def record(model: Any, tokens: list[int], layer: int) -> dict[str, torch.Tensor] | None:
    original = qwen.torch_chunk_gated_delta_rule
    cases = []

    def spy(q: Any, k: Any, v: Any, g: Any, beta: Any, **options: Any) -> Any:
        o, state = original(q, k, v, g, beta, **options)
        batch = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "expect.o": o}
        case = {name: x[0].contiguous() for name, x in batch.items()}
        cases.append(case | {"expect.final_state": state.contiguous()})
        return o, state

    with mock.patch.object(qwen, "torch_chunk_gated_delta_rule", spy), torch.no_grad():
        model(torch.tensor([tokens]), use_cache=True, logits_to_keep=1)
    return cases[layer] if 0 <= layer < len(cases) else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a text file")
    parser.add_argument("-o", "--output", type=Path, required=True)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", help=f"a name or folder (default: {DEFAULT_MODEL}, else seeded)")
    source.add_argument("--seeded", action="store_true", help="download nothing: random weights")
    parser.add_argument("--layer", type=int, default=1, help="counts linear-attention layers only")
    parser.add_argument("--tokens", type=int, default=512, help="at most this many")
    args = parser.parse_args()

    try:
        text = args.text.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {args.text}: {error}")
    if not text or args.tokens < 1:
        parser.error("there are no tokens to record")
    try:
        name = args.model or DEFAULT_MODEL
        model, tokens, about = seeded(text) if args.seeded else pretrained(name, text)
    except OSError as error:
        if args.model:
            parser.error(f"cannot load {args.model}: {error}")
        print(f"{DEFAULT_MODEL} could not be downloaded, so the weights are seeded.")
        model, tokens, about = seeded(text)

    case = record(model, tokens[: args.tokens], args.layer)
    if case is None:
        parser.error(f"found no Qwen3.5 linear-attention layer {args.layer} in {about}")
    about = f"linear-attention layer {args.layer} on {len(case['q'])} tokens, from {about}"
    save_file(case, args.output, metadata={"about": about, "qk_l2norm": "true"})
    print(f"{args.output}: {about}")


if __name__ == "__main__":
    main()
