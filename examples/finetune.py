"""Fine-tunes a model with LoRA on a text file, on the CPU. Each paragraph is one sample."""

import argparse
import itertools
from pathlib import Path

import peft
import torch
import transformers

import gdnkit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, help="for the adapter")
    parser.add_argument("--model", default="Qwen/Qwen3.5-0.8B", help="a name or a folder")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--samples", type=int, default=4, help="packed into each step")
    parser.add_argument("--tokens", type=int, default=256, help="the most of a sample")
    parser.add_argument("--rate", type=float, default=1e-3)
    args = parser.parse_args()

    paragraphs = [p for p in args.text.read_text("utf-8-sig").split("\n\n") if p.strip()]
    if not paragraphs:
        parser.error(f"text: found nothing in {args.text}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    encoded = tokenizer(paragraphs, truncation=True, max_length=args.tokens).input_ids
    samples = itertools.cycle({"input_ids": tokens} for tokens in encoded)
    pack = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)

    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    print(gdnkit.accelerate(model))
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear")).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.rate)
    for step in range(args.steps):
        loss = model(**pack(list(itertools.islice(samples, args.samples)))).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}")
    model.save_pretrained(args.output)


if __name__ == "__main__":
    main()
