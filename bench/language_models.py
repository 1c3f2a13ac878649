"""The library on the work of language models, for the table of that name in docs/performance.md."""

import argparse
import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional

import anytile
from anytile import ops
from anytile.transformers import patch

Results = Iterator[anytile.Result]
Call = Callable[[], Any]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, dtype=dtype)


def require_near(result: Tensor, expected: Tensor, tolerance: float = 2**-6) -> None:
    error = torch.dist(result.float(), expected.float()) / expected.float().norm()
    assert error <= tolerance, f"off by {error:.2g}"


def race(name: str, ours: Call, peer: str, theirs: Call, in_graphs: bool = True) -> anytile.Result:
    if in_graphs and torch.get_default_device().type == "cuda":
        from method import device_times

        seconds, peer_seconds = device_times(ours, theirs)
    else:
        seconds, peer_seconds = anytile.benchmark({"ours": ours, "theirs": theirs}).values()
    return anytile.Result(name=name, seconds=seconds, peer=peer, peer_seconds=peer_seconds)


def four_bits() -> Results:
    is_gpu = torch.get_default_device().type == "cuda"
    weight = random(28672, 4096, dtype=torch.float16 if is_gpu else torch.bfloat16)
    quantized = ops.quantize_weight(weight, "int4")
    for rows in (1, 4, 16) if is_gpu else (1,):
        x = random(rows, 4096, dtype=weight.dtype)
        ours = functools.partial(ops.matmul, x, quantized.T)
        require_near(ours(), x.float() @ ops.dequantize(quantized).float().T)
        peer, multiply = ("cuBLAS in f16", torch.matmul) if is_gpu else ("the library in bf16", ops.matmul)
        yield race(
            f"four-bit matmul, {rows} by 28672x4096", ours, peer, functools.partial(multiply, x, weight.T)
        )


def paged(batch: int = 32, length: int = 4096, page: int = 16) -> Results:
    """The copy reads and writes as many bytes in all as the cache has."""
    table, lengths = (
        torch.randperm(batch * length // page).reshape(batch, -1).int(),
        torch.full((batch,), length),
    )
    for dtype in (torch.bfloat16, torch.float8_e4m3fn):
        q, (k, v) = random(batch, 32, 1, 128), random(2, table.numel(), 8, page, 128).to(dtype)
        ours = functools.partial(ops.attention, q, k, v, lengths=lengths, page_table=table)
        keys, values = (x.to(q.dtype)[table].transpose(1, 2).flatten(2, 3) for x in (k, v))
        require_near(ours(), functional.scaled_dot_product_attention(q, keys, values, enable_gqa=True))
        yield race(
            f"paged decoding, {dtype}",
            ours,
            "a copy",
            functools.partial(torch.empty_like(k).copy_, k),
            in_graphs=False,
        )


def packed() -> Results:
    """The peer has one call for each run of sequences of one length."""
    for lengths in ([4096] * 4, [1024] * 16, [6000, 3000, 3000, 1500, 1500, 700, 700]):
        starts = [0, *itertools.accumulate(lengths)]
        q, k, v = random(3, starts[-1], 32, 128).transpose(1, 2)[:, None]
        ours = functools.partial(ops.attention, q, k, v, True, cumulative_lengths=torch.tensor(starts))
        sizes = {length: length * lengths.count(length) for length in lengths}
        runs = zip(sizes, *(x[0].split(list(sizes.values()), 1) for x in (q, k, v)), strict=True)
        batches = [[x.unflatten(1, (-1, length)).transpose(0, 1) for x in arrays] for length, *arrays in runs]

        def dense(batches: list[list[Tensor]] = batches) -> list[Tensor]:
            return [ops.attention(q, k, v, True) for q, k, v in batches]

        require_near(ours()[0], torch.cat([x.transpose(0, 1).flatten(1, 2) for x in dense()], 1))
        yield race(
            f"packed causal attention, {len(lengths)} of up to {max(lengths)}", ours, "the dense one", dense
        )


class DecoderLayer:
    """Of Llama 8B, with joined projections. It decodes one token after 1,023 others."""

    def __init__(self, batch: int) -> None:
        shapes = (6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)
        self.qkv, self.out, self.gate_up, self.down = (random(*shape) * shape[1] ** -0.5 for shape in shapes)
        self.x, self.norms, self.cache = random(batch, 4096), random(2, 4096), random(2, batch, 8, 1024, 128)
        self.cos, self.sin = random(2, 64)

    def ours(self) -> Any:
        heads = ops.matmul(ops.rms_norm(self.x, self.norms[0]), self.qkv.T).unflatten(1, (48, 128))
        ops.rotary(heads[:, :40], self.cos, self.sin, out=heads[:, :40])
        ops.copy(heads[:, 32:].unflatten(1, (2, 8)).transpose(0, 1), out=self.cache[..., -1, :])
        attended = ops.attention(heads[:, :32, None], self.cache[0], self.cache[1]).flatten(1)
        normal, x = ops.add_rms_norm(ops.matmul(attended, self.out.T), self.x, self.norms[1])
        gate, up = ops.matmul(normal, self.gate_up.T).chunk(2, 1)
        return ops.add(ops.matmul(ops.swiglu(gate, up), self.down.T), x)

    def pytorch(self) -> Tensor:
        heads = (functional.rms_norm(self.x, (4096,), self.norms[0], 1e-5) @ self.qkv.T).unflatten(
            1, (48, 128)
        )
        first, second = heads[:, :40].chunk(2, -1)
        heads[:, :40] = torch.cat(
            [first * self.cos - second * self.sin, second * self.cos + first * self.sin], -1
        )
        self.cache[..., -1, :] = heads[:, 32:].unflatten(1, (2, 8)).transpose(0, 1)
        attended = functional.scaled_dot_product_attention(
            heads[:, :32, None], self.cache[0], self.cache[1], enable_gqa=True
        )
        x = self.x + attended.flatten(1) @ self.out.T
        gate, up = (functional.rms_norm(x, (4096,), self.norms[1], 1e-5) @ self.gate_up.T).chunk(2, 1)
        return x + (functional.silu(gate) * up) @ self.down.T


def decoder_layer() -> Results:
    for batch in (1, 4, 32):
        layer = DecoderLayer(batch)
        require_near(layer.ours(), layer.pytorch(), 0.05)
        yield race(f"Llama 8B decoder layer, batch {batch}", layer.ours, "PyTorch", layer.pytorch)


def training() -> Results:
    """Llama 3.2 1B's shapes with random weights, in bf16, with fused AdamW."""
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128256}
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()
    tokens, steps, losses, peaks = torch.randint(128256, (4, 2048)), [], [], []

    def step(model: Any, optimiser: torch.optim.Optimizer) -> Tensor:
        loss: Any = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return torch.as_tensor(loss.detach())

    for each in (patch(copy.deepcopy(model)), model):
        steps.append(functools.partial(step, each, torch.optim.AdamW(each.parameters(), 1e-5, fused=True)))
        losses.append(steps[-1]())
    require_near(losses[0], losses[1], 1e-3)
    for each in steps:
        torch.cuda.reset_peak_memory_stats()
        each()
        peaks.append(
            (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() / 2) / 2**30
        )  # Less the other's state.
    name = f"training a 1B Llama, in {peaks[0]:.1f} GiB against {peaks[1]:.1f}"
    yield race(name, steps[0], "eager transformers", steps[1], in_graphs=False)


def generating() -> Results:
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    patched = patch(copy.deepcopy(model))
    for batch in (1, 4):
        prompt = torch.randint(1000, (batch, 16))
        options = {
            "attention_mask": torch.ones_like(prompt),
            "min_new_tokens": 32,
            "max_new_tokens": 32,
            "do_sample": False,
        }
        ours, theirs = (functools.partial(each.generate, prompt, **options) for each in (patched, model))
        assert torch.equal(ours(), theirs())
        yield race(f"SmolLM2 generating 32 tokens, batch {batch}", ours, "eager transformers", theirs)


def main() -> None:
    groups = {each.__name__: each for each in (four_bits, paged, packed, decoder_layer, training, generating)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups)
    has_gpu = torch.cuda.is_available()
    names = parser.parse_args().only or (list(groups)[:-1] if has_gpu else ["four_bits", "generating"])
    if has_gpu:
        torch.set_default_device("cuda")
    print(anytile.result_table(result for name in names for result in groups[name]()))


if __name__ == "__main__":
    main()
