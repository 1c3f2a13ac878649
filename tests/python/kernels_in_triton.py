"""Triton kernels for test_triton.py."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def scale(x, out, stride, n, factor, block: tl.constexpr):
    i = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + i, tl.load(x + i * stride, mask=i < n) * factor, mask=i < n)


@triton.jit
def divide(a, b, quotients, remainders):
    i = tl.arange(0, 4)
    x, y = tl.load(a + i), tl.load(b + i)
    tl.store(quotients + i, x // y)
    tl.store(remainders + i, x % y)


@triton.jit
def matmul(a, b, c, k, side: tl.constexpr):
    i = tl.arange(0, side)
    a, b = a + i[:, None] * k + i, b + i[:, None] * side + i
    total = tl.zeros((side, side), tl.float32)
    for _ in range(0, k, side):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += side
        b += side * side
    tl.store(c + i[:, None] * side + i, total)


@triton.jit
def top(x, out, stride, out_stride, k: tl.constexpr):
    rows = tl.arange(0, 8)[:, None]
    tl.store(
        out + (rows * out_stride + tl.arange(0, k)),
        tl.topk(tl.load(x + (rows * stride + tl.arange(0, 64))), k),
    )


@triton.jit
def join_scalars(x, y, out):
    tl.store(out + tl.arange(0, 2), tl.join(tl.load(x), tl.load(y)))


@triton.jit
def _compose(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def recurrence(factors, terms, out, counts):
    i = tl.arange(0, 16)
    values = tl.load(terms + i)
    tl.store(out + i, tl.associative_scan((tl.load(factors + i), values), 0, _compose)[1])
    tl.atomic_add(counts + tl.arange(0, 4), tl.histogram(values, 4))


@triton.jit
def collatz(steps):
    n = tl.program_id(0)
    if n == 0:
        return
    count = 0
    while n != 1:
        n = tl.where(n % 2 == 0, n // 2, 3 * n + 1)
        count += 1
    tl.store(steps + tl.program_id(0), count)


@triton.jit
def write_then_read(x, y, out):
    i = tl.arange(0, 256)
    tl.store(x + i, i)
    tl.store(out + i, tl.load(y + 255 - i))


@triton.jit
def copy_corner(x, out, rows, columns):
    source = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [8, 16])
    tl.store(out + tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16), source.load([8, 16]))


@triton.jit
def maths(x, out):
    i = tl.arange(0, 16)
    tl.store(out + i, tl.erf(tl.load(x + i)) + libdevice.log1p(tl.load(x + i)))


@triton.jit
def round_each_step(x, out):
    a, thousand = tl.load(x), tl.load(x + 1).to(tl.float64)
    tl.store(out, libdevice.add_rn(libdevice.mul_rn(a, a), tl.load(x + 2)))
    tl.store(out + 1, tl.floor(libdevice.log10(thousand)))


@triton.jit(debug=True)
def count_on_cuda(out, constant: tl.constexpr):
    if tl.target_info.is_cuda():
        total = tl.sum(tl.arange(0, 4)) + constant
        tl.store(out, -total if total.dtype.is_floating() else total)


@triton.jit
def through_table(table, out):
    tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.int32))))


@triton.jit
def add_bytes(x, out):
    i = tl.arange(0, 64)
    ptx: tl.constexpr = '// "100%"\nvadd4.u32.u32.u32 $0, $1, $1, $1;'
    tl.store(
        out + i, tl.inline_asm_elementwise(ptx, "=r,r", [tl.load(x + i)], tl.uint8, is_pure=True, pack=4)
    )


@triton.jit
def sum_rows(x, out, stride, n, block: tl.constexpr, wide: tl.constexpr, other: tl.constexpr):
    row = tl.program_id(0).to(tl.int64 if wide else tl.int32)
    total = tl.zeros((block,), tl.float32)
    for start in range(0, n, block):
        i = start + tl.arange(0, block)
        total += tl.load(x + row * stride + i, mask=i < n, other=other)
    tl.store(out + row, tl.sum(total))


@triton.jit
def look_up(indices, table, out):
    index = tl.load(indices + tl.program_id(0))
    tl.store(out + tl.program_id(0), tl.load(table + index - 1) // index)
    if index > 0:
        tl.store(out - 1, 0)


@triton.jit
def call_libdevice(x, y, out, function: tl.constexpr, is_binary: tl.constexpr):
    i = tl.arange(0, 64)
    tl.store(out + i, function(tl.load(x + i), tl.load(y + i)) if is_binary else function(tl.load(x + i)))


@triton.jit
def _order_and_quotient(a, b):
    if b == 0:
        return 0, 0
    if a < b:
        return -1, a // b
    return 1, a // b


@triton.jit
def _swap(a, b):
    return b, a


@triton.jit
def map_with_branches(x, y, out):
    i = tl.arange(0, 8)
    order, quotient = tl.map_elementwise(_order_and_quotient, tl.load(x + i), tl.load(y + i))
    tl.store(out + i, order)
    tl.store(out + 8 + i, quotient)
    tl.store(out + 16 + i, tl.map_elementwise(_swap, i, pack=2)[0])


@triton.jit
def extremes(x, least, most):
    tile = tl.load(x + tl.arange(0, 16))
    tl.make_tensor_descriptor(least, [16], [1], [16]).atomic_min([0], tile)
    tl.make_tensor_descriptor(most, [16], [1], [16]).atomic_max([0], tile)


@triton.jit
def copy_from_start(x, starts, out):
    i = tl.arange(0, 1024)
    tl.store(out + i, tl.load(x + tl.multiple_of(tl.load(starts), 64) + i))


@triton.jit
def grouped_matmul(a, b, c, m, n, k, a_stride, b_stride, c_stride, shift, side: tl.constexpr):
    """Rows past the edge wrap round, and columns start again, as kernels do to spare a mask."""
    across = tl.cdiv(n, side)
    rows = (tl.program_id(0) // across + shift) * side + tl.arange(0, side)
    columns = tl.program_id(0) % across * side + tl.arange(0, side)
    depths = tl.arange(0, 64)
    a += (rows % m)[:, None] * a_stride + depths
    b += depths[:, None] * b_stride + tl.where(columns < n, columns, 0)
    total = tl.zeros((side, side), tl.float32)
    for done in range(0, k, 64):
        total = tl.dot(tl.load(a, depths < k - done, 0), tl.load(b, depths[:, None] < k - done, 0), total)
        a += 64
        b += 64 * b_stride
    tl.store(c + rows[:, None] * c_stride + columns, total, (rows[:, None] < m) & (columns < n))


@triton.jit
def copy_box(x, out, first, stride, rows):
    i, j = first + tl.arange(0, 8)[:, None], tl.arange(0, 16)
    tl.store(out + tl.arange(0, 8)[:, None] * 16 + j, tl.load(x + (i * stride + j), i - first < rows, 0))


@triton.jit
def sum_in_steps(x, out, start, stop, step: tl.constexpr):
    total = tl.zeros((step,), tl.int32)
    for i in range(start, stop, step):
        total += tl.load(x + i + tl.arange(0, step), i + tl.arange(0, step) < stop, 0)
    tl.store(out, tl.sum(total))
