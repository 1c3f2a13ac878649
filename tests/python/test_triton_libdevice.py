"""The functions of libdevice that anytile makes of formulas, against PyTorch and NumPy."""

import math

import numpy as np
import pytest

import anytile

pytest.importorskip("triton")
torch = pytest.importorskip("torch")
import triton.language as tl  # noqa: E402
from triton.language.extra.cuda import libdevice  # noqa: E402

import kernels_in_triton as kernels  # noqa: E402

EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, math.inf, -math.inf, math.nan]


def spread(low, high):
    return np.array([*np.random.default_rng(0).uniform(low, high, 54), high * 1e-9, low * 1e-3, *EDGES])


def call(name, x, y=None):
    out = np.zeros_like(x)
    args = (x, x if y is None else y, out, tl.constexpr(getattr(libdevice, name)), y is not None)
    anytile.launch(None, (1,), kernels.call_libdevice, args, backend="cpu")
    return out


def by_integral(kind, order):
    """Bessel's integrals, by the midpoint rule."""
    angle = (np.arange(400) + 0.5) * np.pi / 400
    if kind == "j":
        return lambda x: np.cos(order * angle - np.outer(x, np.sin(angle))).mean(1)
    return lambda x: (np.exp(np.outer(x, np.cos(angle))) * np.cos(order * angle)).mean(1)


def in_torch(function):
    return lambda x: function(torch.from_numpy(x)).numpy()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "reference", "low", "high"),
    [
        ("lgamma", in_torch(torch.lgamma), -20, 40),
        ("erfcx", in_torch(torch.special.erfcx), -5, 60),
        ("erfinv", in_torch(torch.erfinv), -1, 1),
        ("normcdfinv", in_torch(torch.special.ndtri), 1e-200, 1),
        ("logb", lambda x: np.floor(np.log2(np.abs(x))), -1e-310, 300),
    ],
)
def test_special_functions(name, reference, low, high):
    x = spread(low, high)
    np.testing.assert_allclose(call(name, x), reference(x), rtol=1e-12, atol=1e-13)


def test_gamma_is_exact_at_whole_numbers():
    x = np.concatenate([np.random.default_rng(0).uniform(-20, 40, 52), np.arange(1, 13)])
    np.testing.assert_allclose(call("tgamma", x), list(map(math.gamma, x)), rtol=1e-12)
    assert call("tgamma", x)[52:].tolist() == list(map(math.factorial, range(12)))


@pytest.mark.parametrize("order", [0, 1])
def test_bessel_functions(order):
    x = np.linspace(-40, 41, 64)
    np.testing.assert_allclose(call(f"j{order}", x), by_integral("j", order)(x), atol=2e-11)
    np.testing.assert_allclose(call(f"cyl_bessel_i{order}", x), by_integral("i", order)(x), rtol=1e-12)


def test_bessel_functions_of_the_second_kind_have_their_wronskian():
    x = np.linspace(0.01, 40, 64)
    wronskian = call("j1", x) * call("y0", x) - call("j0", x) * call("y1", x)
    np.testing.assert_allclose(wronskian, 2 / (np.pi * x), rtol=1e-9)
    np.testing.assert_allclose(call("y0", x), in_torch(torch.special.bessel_y0)(x), atol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "low", "high"), [("asin", -1, 1), ("log1p", -1, 3), ("expm1", -3, 3)])
def test_common_functions_are_within_three_places_in_f32(name, low, high):
    x = spread(low, high).astype(np.float32)
    expected = {"asin": np.arcsin, "log1p": np.log1p, "expm1": np.expm1}[name](x.astype(np.float64))
    np.testing.assert_allclose(call(name, x), expected, rtol=3 * 2**-23)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_functions_of_two_numbers(dtype):
    x = np.array([*np.arange(-14, 14, 0.5), *EDGES], dtype)
    y = np.resize(np.array([1, -2, 0.7], dtype), 64)
    np.testing.assert_array_equal(call("nextafter", x, y), np.nextafter(x, y))
    expected = [math.remainder(a, b) if math.isfinite(a) else math.nan for a, b in zip(x, y, strict=True)]
    np.testing.assert_array_equal(call("remainder", x, y), expected)
