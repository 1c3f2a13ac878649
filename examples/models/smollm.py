"""Generates text with a Hugging Face model on anytile's kernels, or measures its perplexity."""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
import transformers

from anytile.transformers import patch

WINDOW = 512


@torch.no_grad()
def perplexity(model: Any, tokens: torch.Tensor) -> float:
    """The text is cut into windows, each of which starts afresh."""
    windows = [window[None] for window in tokens.split(WINDOW) if len(window) > 1]
    counts = [window.shape[1] - 1 for window in windows]
    total = sum(count * model(x, labels=x).loss.item() for x, count in zip(windows, counts, strict=True))
    return math.exp(total / sum(counts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=["What is a matrix?"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--weights", choices=["int4", "int8", "fp8"], help="quantise the decoder's")
    parser.add_argument("--group", type=int, default=64, help="how many weights share a scale")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--perplexity", type=Path, metavar="FILE", help="measure it on this text instead")
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model, padding_side="left")
    dtype = torch.float32 if options.device == "cpu" else torch.bfloat16
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype).to(options.device)
    patch(model, weights=options.weights, group=options.group)
    if options.perplexity:
        tokens = tokenizer(options.perplexity.read_text("utf-8-sig"), return_tensors="pt").input_ids[0]
        if len(tokens) < 2:
            parser.error(f"{options.perplexity} has fewer than two tokens")
        print(f"Perplexity {perplexity(model, tokens.to(options.device)):.2f}, over {len(tokens)} tokens")
        return
    chats = [[{"role": "user", "content": prompt}] for prompt in options.prompts]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    ).to(options.device)
    answers = model.generate(**batch, max_new_tokens=options.tokens, do_sample=False)
    print(
        *tokenizer.batch_decode(answers[:, batch.input_ids.shape[1] :], skip_special_tokens=True), sep="\n\n"
    )


if __name__ == "__main__":
    main()
