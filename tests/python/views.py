"""Arrays laid out in the ways that users bring, each inside a larger buffer that shows stray writes."""

import ml_dtypes
import numpy as np

F32, F16, BF16 = np.dtype(np.float32), np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
SENTINEL = 77


class Placed:
    """`values` in a view of the given kind."""

    def __init__(self, values, kind):
        shape = values.shape[::-1] if kind == "transposed" else values.shape
        *outer, inner = shape
        inner = {"strided": 2 * inner, "padded": -(-inner // 16) * 16 + 16}.get(kind, inner)
        size = int(np.prod([*outer, inner]))
        self.buffer = np.full(size + 192, SENTINEL, values.dtype)
        start = 64 + -self.buffer.ctypes.data % 64 // values.itemsize + (kind == "misaligned")
        whole = self.buffer[start : start + size].reshape(*outer, inner)
        self.view = {
            "dense": whole,
            "misaligned": whole,
            "padded": whole[..., : shape[-1]],
            "strided": whole[..., ::2],
            "transposed": whole.T,
            "reversed": np.flip(whole),
        }[kind]
        self.view[...] = values

    def result(self):
        """The view's values, having checked that nothing around them changed."""
        values = self.view.copy()
        self.view[...] = SENTINEL
        assert (self.buffer == SENTINEL).all(), "a store went outside its array"
        return values


def output(shape, dtype, kind):
    return Placed(np.full(shape, np.nan, dtype), kind)


def small_integers(seed, shape, dtype):
    """Sums of their products are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def normal(seed, shape, dtype):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def grid_for(shape, tile):
    return tuple(-(-extent // step) for extent, step in zip(shape, tile, strict=False))


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual.astype(np.float64), np.asarray(expected).astype(np.float64))
