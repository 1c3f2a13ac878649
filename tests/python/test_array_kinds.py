"""Arguments that people pass as a matter of course, and those that no kernel could treat rightly."""

import cuda.tile as ct
import numpy as np
import pytest

import anytile
from anytile import ops


@pytest.fixture(autouse=True)
def _on_check(monkeypatch):
    monkeypatch.setenv("ANYTILE_BACKEND", "check")


@ct.kernel
def double(x, y, size: ct.Constant[int]):
    ct.store(y, (0,), ct.load(x, (0,), (size,)) * 2)


@pytest.mark.parametrize("integer", [np.int64, np.int32, np.uint8])
def test_numpy_integers_are_sizes(integer):
    x, two, one = np.arange(32, dtype=np.float32).reshape(1, 2, 4, 4), integer(2), integer(1)
    for size in (two, (two, two), np.full(2, two)):
        assert np.array_equal(
            ops.max_pool2d(x, size, stride=one, padding=one), ops.max_pool2d(x, 2, stride=1, padding=1)
        )
    assert ops.conv2d(x, x[0, :, None, :2, :2], stride=two, dilation=one, groups=two).shape == (1, 2, 2, 2)
    assert ops.transpose(ops.sum(x, one), one, two).shape == (1, 4, 4)
    assert np.array_equal(ops.uniform(np.empty(2), two, one), ops.uniform(np.empty(2), 2, 1))
    anytile.launch(None, (one,), double, (x[0, 0, 0], x[0, 0, 1], two), warps=two)
    assert x[0, 0, 1].tolist() == [0, 2, 6, 7]


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_arrays_are_copied_and_transposed(library, dtype):
    convert = pytest.importorskip(library).asarray
    values = (np.arange(24) * (1 + 2j)).astype(dtype).reshape(2, 3, 4)[:, :, ::2]
    x, wide = convert(values), convert(np.ones((2, 2, 3, 2), np.complex128))
    assert ops.copy(x).dtype == x.dtype
    assert np.array_equal(ops.copy(x), values)
    assert np.array_equal(ops.transpose(x, 0, -2), values.swapaxes(0, 1))
    assert ops.copy(x, out=wide) is wide
    assert np.array_equal(wide[1], values)
    assert np.array_equal(ops.copy(x.real, out=wide)[0], values.real)
    with pytest.raises(anytile.Error, match="imaginary"):
        ops.copy(x, out=x.real)
    with pytest.raises(anytile.Error, match="no axis 3"):
        ops.transpose(x, 0, 3)


def test_masked_arrays_are_refused():
    plain = np.ones(4, np.float32)
    masked = np.ma.array(plain, mask=[0, 0, 1, 0])
    for call in (
        lambda: ops.sum(masked),
        lambda: ops.add(plain, masked),
        lambda: ops.copy(plain, out=masked),
        lambda: ops.copy(masked * 1j),
        lambda: ops.copy(plain, out=masked * 1j),
        lambda: ops.transpose(masked[None] * 1j),
        lambda: ops.fft(masked * 1j),
        lambda: anytile.launch(None, (1,), double, (masked, plain, 4)),
    ):
        with pytest.raises(anytile.Error, match="masked array"):
            call()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays_are_read_and_made_but_never_written(monkeypatch, dtype):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.device_put(jax.numpy.arange(4, dtype=dtype), jax.devices("cpu")[0])
    result = ops.add(x, x)
    assert (type(result), result.dtype, result.tolist()) == (type(x), x.dtype, [0, 2, 4, 6])
    for write in (lambda: ops.add(x, 1, out=x), lambda: anytile.launch(None, (1,), double, (x, x, 4))):
        with pytest.raises(anytile.Error, match="read-only"):
            write()
    assert x.tolist() == [0, 1, 2, 3]


def test_a_sum_that_jax_would_wrap_is_refused(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.full(4, 2**30, np.int32), jax.devices("cpu")[0])
    assert (ops.sum(x[:1]).item(), ops.argmax(x).item()) == (2**30, 0)
    for add_up in (ops.sum, ops.cumsum):
        with pytest.raises(anytile.Error, match="jax_enable_x64"):
            add_up(x)
    assert ops.sum(x, out=np.zeros((), np.int64)) == 2**32


def test_numpys_bools_are_options():
    x = np.ones((2, 3), np.float32)
    assert [ops.sum(x, 1, keepdims=keeps).shape for keeps in (np.True_, np.False_)] == [(2, 1), (2,)]


@pytest.mark.parametrize("name", ["relu", "gelu", "silu"])
def test_an_activation_is_named_in_its_errors(name):
    with pytest.raises(anytile.Error, match=f"^{name}: an argument is a list"):
        getattr(ops, name)([1.0])
