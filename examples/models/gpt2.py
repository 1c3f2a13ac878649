"""Generates text with GPT-2. Every operation on a tensor is a kernel of anytile.ops.

    pip install huggingface_hub safetensors tokenizers
    python examples/models/gpt2.py "The tile was" --tokens 40

On the host its arrays are NumPy's. With --device cuda they are PyTorch's, which only holds the memory.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anytile import ops

Array = Any


class Gpt2:
    def __init__(self, config: dict[str, Any], weights: dict[str, Array], device: str = "cpu") -> None:
        self._device = device
        self._heads, self._eps = config["n_head"], config["layer_norm_epsilon"]
        named = {name.removeprefix("transformer."): array for name, array in weights.items()}
        self._words, self._positions = self._place(named["wte.weight"]), self._place(named["wpe.weight"])

        def pair(name: str) -> tuple[Array, Array]:
            weight = self._place(named[f"{name}.weight"])
            # A matmul with one row is quickest when the weight is K-major.
            return ops.transpose(weight).T if weight.ndim == 2 else weight, self._place(named[f"{name}.bias"])

        parts = ["ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]
        self._layers = [[pair(f"h.{layer}.{part}") for part in parts] for layer in range(config["n_layer"])]
        self._final_norm = pair("ln_f")
        self.context, width = self._positions.shape
        # Each position's queries, keys and values, as the projection writes them.
        self._caches = [self._place(np.empty((self.context, 3 * width), np.float32)) for _ in self._layers]

    def _place(self, array: Array) -> Array:
        if self._device == "cpu":
            return ops.copy(array)  # A file's arrays may be misaligned.
        import torch

        return torch.tensor(array, device=self._device)

    def hidden(self, tokens: Array, start: int) -> Array:
        """The last layer's output for tokens that follow `start` others, which the caches hold."""
        count, end = len(tokens), start + len(tokens)
        x = ops.add(ops.embedding(self._words, tokens), self._positions[start:end])
        mixed, update = ops.copy(x), ops.copy(x)
        mixed_heads = mixed.reshape(1, count, self._heads, -1).swapaxes(1, 2)
        for (norm1, project, join, norm2, widen, narrow), cache in zip(
            self._layers, self._caches, strict=True
        ):
            ops.matmul(ops.layer_norm(x, *norm1, eps=self._eps, out=update), *project, out=cache[start:end])
            q, k, v = (
                cache[:end].reshape(1, end, 3, self._heads, -1).swapaxes(0, 2).swapaxes(1, 3).swapaxes(1, 2)
            )
            ops.attention(q[:, :, start:], k, v, causal=True, out=mixed_heads)
            ops.add(x, ops.matmul(mixed, *join, out=update), out=x)
            wide = ops.matmul(
                ops.layer_norm(x, *norm2, eps=self._eps, out=update), *widen, activation="gelu_tanh"
            )
            ops.add(x, ops.matmul(wide, *narrow, out=update), out=x)
        return ops.layer_norm(x, *self._final_norm, eps=self._eps)

    def logits(self, tokens: Sequence[int]) -> Array:
        return ops.matmul(self.hidden(self._place(np.array(tokens)), 0), self._words.T)

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """The likeliest token each time."""
        if not prompt or len(prompt) + count > self.context:
            raise ValueError(f"the prompt must have a token, and with what follows at most {self.context}")
        tokens, start = self._place(np.array(prompt)), 0
        for _ in range(count):
            last = self.hidden(tokens, start)[-1:]
            start += len(tokens)
            tokens = ops.argmax(ops.matmul(last, self._words.T), 1)
            yield tokens.item()


def load(model: str, device: str = "cpu") -> tuple[Gpt2, Any]:
    """The model and its tokenizer, from a folder or from Hugging Face."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    def path(file: str) -> str:
        return str(Path(model, file) if Path(model).is_dir() else hf_hub_download(model, file))

    config = json.loads(Path(path("config.json")).read_text())
    if config.get("model_type") != "gpt2":
        raise ValueError(f"{model} is not a GPT-2 model")
    return Gpt2(config, load_file(path("model.safetensors")), device), Tokenizer.from_file(
        path("tokenizer.json")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument(
        "--model", default="openai-community/gpt2", help="a name on Hugging Face, or a folder"
    )
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    options = parser.parse_args()
    try:
        model, tokenizer = load(options.model, options.device)
        prompt = tokenizer.encode(options.prompt).ids
        list(model.generate(prompt, options.tokens))  # This compiles the kernels.
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    start = time.perf_counter()
    tokens = list(model.generate(prompt, options.tokens))
    seconds = time.perf_counter() - start
    print(tokenizer.decode(prompt + tokens))
    print(f"{len(tokens) / seconds:.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
