"""Bytecode from cutile-rs and cuTile.jl. tests/other_writers/README.md says what each file computes."""

import re
import subprocess

import numpy as np
import pytest

import anytile
from conftest import ROOT

SAMPLES = ROOT / "tests/other_writers"


def stored(name):
    return anytile.Bundle.load(SAMPLES / f"{name}.tileirbc").kernel()


def tensor(array, tile=()):
    """The parameters that cutile-rs makes of an array. An output also has a tile."""
    strides = [stride // array.itemsize for stride in array.strides]
    return array, *array.shape, *strides, *tile, *(strides if tile else ())


def test_rusts_matmul(launch):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [(100, 80), (80, 72)])
    out = np.zeros((100, 72), np.float32)
    launch((2, 2), stored("rust_matmul"), *tensor(out, (64, 64)), *tensor(a), *tensor(b), 3)
    np.testing.assert_array_equal(out, a.astype(np.float32) @ b + 0.5)


def test_rusts_branch_and_assertion(launch):
    kernel, x, out = stored("rust_branch"), np.arange(50, dtype=np.float32), np.zeros(50, np.float32)
    for mode, expected in enumerate([x * x, x + x]):
        launch((2,), kernel, *tensor(out, (32,)), *tensor(x), mode)
        np.testing.assert_array_equal(out, expected)
    with pytest.raises(anytile.Error, match="the mode is 0 or 1"):
        launch((2,), kernel, *tensor(out, (32,)), *tensor(x), 2)


def test_rusts_global_keeps_its_value(launch):
    kernel, out = stored("rust_ticket"), np.zeros(1, np.int32)
    for expected in (100, 103):
        launch((1,), kernel, *tensor(out, (1,)))
        assert out[0] == expected


def test_julias_row_maxima(launch):
    x = -np.random.default_rng(0).random((10, 40), np.float32)
    out = np.zeros(10, np.float32)
    launch((3,), stored("julia_row_maxima"), x, 10, 40, 40, out)
    np.testing.assert_array_equal(out, x.max(axis=1))


def test_an_assumption_about_a_view_and_one_bit_for_a_whole_tile(launch):
    x, out = np.arange(1, 17, dtype=np.float32), np.zeros(16, np.float32)
    launch((1,), stored("julia_negate"), x, out)
    np.testing.assert_array_equal(out, -x)


def assemble(tileiras, *words):
    result = subprocess.run([tileiras, *words], capture_output=True, text=True, check=False)
    if "found no NVRTC" in result.stderr:
        pytest.skip(result.stderr)
    assert (result.returncode, result.stderr) == (0, "")


def assert_holds(cubin, kernel):
    assert cubin.read_bytes().startswith(b"\x7fELF")  # cutile-rs loads nothing else.
    assert f"\0.text.{kernel}\0".encode() in cubin.read_bytes()


@pytest.mark.parametrize("name", ["matmul", "branch", "ticket"])
def test_tileiras_takes_the_command_of_cutile_rs(tileiras, tmp_path, name):
    source, cubin = SAMPLES / f"rust_{name}.tileirbc", tmp_path / "k.cubin"
    assemble(tileiras, "--gpu-name", "sm_90", "--opt-level", "3", "-o", cubin, source)
    assert_holds(cubin, f"{name}_entry")


@pytest.mark.parametrize("name", ["row_maxima", "negate"])
def test_tileiras_takes_the_command_of_cutile_jl(tileiras, tmp_path, name):
    source, cubin = SAMPLES / f"julia_{name}.tileirbc", tmp_path / "k.cubin"
    assemble(tileiras, source, "-o", cubin, "--gpu-name", "sm_90", "-O3", "--lineinfo")
    assert_holds(cubin, name)


def test_tileiras_answers_the_probes_of_cutile_jl(tileiras, tmp_path):
    assemble(tileiras, SAMPLES / "julia_empty.tileirbc", "-o", tmp_path / "k.cubin", "--gpu-name", "sm_100")
    assert re.search(r"V\d+\.\d+\.\d+", subprocess.check_output([tileiras, "--version"], text=True))
