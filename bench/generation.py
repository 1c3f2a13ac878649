"""Tokens a second of examples/models/gpt2.py and of eager transformers, both in f32, greedy, with a cache."""

import argparse

import torch
import transformers

import anytile
import gpt2

PROMPT = list(range(1000, 1016))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--model", default="openai-community/gpt2", help='or "random", for weights of its shapes'
    )
    parser.add_argument("--tokens", type=int, default=128)
    options = parser.parse_args()
    torch.manual_seed(0)
    if options.model == "random":
        reference = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    else:
        reference = transformers.GPT2LMHeadModel.from_pretrained(options.model)
    weights = {name: array.numpy() for name, array in reference.state_dict().items()}
    model = gpt2.Gpt2(reference.config.to_dict(), weights, options.device)
    reference, prompt = reference.eval().to(options.device), torch.tensor([PROMPT], device=options.device)
    settings = transformers.GenerationConfig(
        max_new_tokens=options.tokens, min_new_tokens=options.tokens, do_sample=False, pad_token_id=0
    )

    def ours() -> list[int]:
        return list(model.generate(PROMPT, options.tokens))

    def theirs() -> list[int]:
        return list(reference.generate(prompt, generation_config=settings)[0, len(PROMPT) :].tolist())

    assert ours() == theirs()
    seconds = anytile.benchmark({"anytile": ours, "transformers": theirs}, rounds=3, seconds=0)
    for name, each in seconds.items():
        print(f"{name}: {options.tokens / each:.1f} tokens a second")
    print(f"Ratio: {seconds['transformers'] / seconds['anytile']:.2f}")


if __name__ == "__main__":
    main()
