"""A plain Triton program. `python -m anytile examples/triton_softmax.py` runs it with no GPU."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x: tl.tensor, out: tl.tensor, stride: tl.tensor, columns: tl.tensor, width: tl.constexpr) -> None:
    places = tl.arange(0, width)
    offsets = tl.program_id(0).to(tl.int64) * stride + places
    row = tl.load(x + offsets, mask=places < columns, other=-float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + offsets, weights / tl.sum(weights), mask=places < columns)


if __name__ == "__main__":
    x = torch.randn(64, 1000, device="cuda")
    out = torch.empty_like(x)
    softmax[(len(x),)](x, out, x.stride(0), x.shape[1], width=triton.next_power_of_2(x.shape[1]))
    torch.testing.assert_close(out, x.softmax(1))
    print("The kernel agrees with PyTorch")
