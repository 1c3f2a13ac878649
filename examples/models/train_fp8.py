"""Trains a small transformer from one start in bf16 and in FP8, and prints the losses.

It learns to predict the bytes of Python's own library. Its matmuls, norms, attention and loss are anytile's.
"""

import argparse
import functools
import inspect
import statistics
import typing
from collections.abc import Callable

import torch
from torch import Tensor, nn

from anytile import ops
from anytile.torch import FP8Linear

WIDTH, HEADS, LAYERS, LENGTH = 128, 2, 2, 64
MakeLinear = Callable[[int, int], nn.Module]


class Linear(nn.Linear):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return ops.matmul(x, self.weight.to(x.dtype).T, self.bias)


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, linear: MakeLinear) -> None:
        super().__init__()
        self.project, self.join = linear(WIDTH, 3 * WIDTH), linear(WIDTH, WIDTH)
        self.widen, self.narrow = linear(WIDTH, 4 * WIDTH), linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project(ops.layer_norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.join(ops.attention(q, k, v, causal=True).transpose(1, 2).flatten(2))
        return x + self.narrow(ops.gelu(self.widen(ops.layer_norm(x))))


class Transformer(nn.Module):  # type: ignore[misc]
    """Its weights are f32, and its activations bf16."""

    def __init__(self, linear: MakeLinear) -> None:
        super().__init__()
        self.bytes, self.positions = nn.Embedding(256, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layers = nn.Sequential(*(Layer(linear) for _ in range(LAYERS)))
        self.head = Linear(WIDTH, 256)

    def forward(self, text: Tensor) -> Tensor:
        x = (self.bytes(text[:, :-1]) + self.positions.weight).bfloat16()
        return ops.cross_entropy(self.head(ops.layer_norm(self.layers(x))), text[:, 1:]).mean()


def train(linear: MakeLinear, steps: int, batch: int, device: str) -> float:
    """The mean loss of the last tenth of the steps."""
    torch.manual_seed(0)
    text = torch.tensor(list("".join(map(inspect.getsource, (argparse, inspect, typing))).encode()))
    samples = text.unfold(0, LENGTH + 1, 1)
    model = Transformer(linear).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps, pct_start=0.1)
    losses: list[float] = []
    for chosen in torch.randint(len(samples), (steps, batch)):
        loss = model(samples[chosen].to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
    return statistics.mean(losses[-steps // 10 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    kinds: dict[str, MakeLinear] = {
        "bf16": Linear,
        "FP8, current scales": FP8Linear,
        "FP8, a history of 16": functools.partial(FP8Linear, history=16),
    }
    for name, linear in kinds.items():
        print(f"{name}: {train(linear, options.steps, options.batch, options.device):.4f}", flush=True)


if __name__ == "__main__":
    main()
