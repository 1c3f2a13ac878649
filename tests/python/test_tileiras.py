"""The stand-in for NVIDIA's tileiras. test_other_writers.py gives it other front ends' bytecode."""

import os
import re
import shutil
import subprocess
import sys

import cuda.tile as ct
import numpy as np
import pytest
from cuda.tile._compile import _parse_tileir_stderr

import anytile
import kernels
from conftest import ROOT, nvidia_tool


@pytest.fixture
def assemble(tileiras, tmp_path):
    def run(bytecode, *flags, status=0):
        (tmp_path / "k é.bytecode").write_bytes(bytecode)
        words = [tileiras, tmp_path / "k é.bytecode", "-o", tmp_path / "k.cubin", *flags]
        done = subprocess.run(words, capture_output=True, text=True, check=False, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        assert (tmp_path / "k.cubin").exists() == (status == 0)
        return done.stderr

    return run


def bytecode_of(kernel, *args):
    return anytile.specialise(kernel, args).bytecode()


def matmul_bytecode(columns=256):
    halves = np.zeros((2, 256, columns), np.float16)
    return bytecode_of(kernels.matmul, *halves, np.zeros((256, 256), np.float32), 128, 128, 64)


@pytest.fixture
def from_text(command, tmp_path):
    def convert(text):
        (tmp_path / "k.ir").write_text(text)
        command("compile", tmp_path / "k.ir", "--emit", "bytecode", "-o", tmp_path / "k.tileirbc")
        return (tmp_path / "k.tileirbc").read_bytes()

    return convert


@pytest.mark.parametrize(("gpu", "mma"), [("sm_90", "HGMMA"), ("sm_100", "HMMA"), ("sm_120", "HMMA")])
def test_a_matmul_takes_only_its_own_parameters(assemble, tmp_path, gpu, mma):
    assert assemble(matmul_bytecode(), "--gpu-name", gpu, "-O3", "--lineinfo") == ""
    listing = nvidia_tool("cuobjdump")("-sass", "-elf", tmp_path / "k.cubin").stdout
    assert re.search(r"Function : matmul", listing)
    assert f" {mma}." in listing
    assert listing.count("EIATTR_KPARAM_INFO") == 3 * 5
    assert "EIATTR_REQNTID" in listing
    assert "EIATTR_MAX_THREADS" not in listing


def test_kernels_keep_any_name_and_share_their_globals(assemble, from_text, tmp_path):
    names = ["exp", "int", "anytile_657870", "größe.2", "a.b", "a_2eb", "k" * 200]
    body = """{
      %g: ptr<i32> = get_global<text="a b", count=4, values=[1,2,3,4]>
      %x: i32, %y: i32, %z: i32 = get_tile_block_id
      %t: token = store_ptr %g, %x, _, _
      return
    }"""
    assemble(from_text("\n".join(f'kernel "{name}" () {body}' for name in names)), "--gpu-name=sm_90")
    symbols = subprocess.check_output(["readelf", "-sW", tmp_path / "k.cubin"])
    assert symbols.count(b" a b\n") == 1
    cubin = (tmp_path / "k.cubin").read_bytes()
    for name in names:
        assert f"\0{name}\0".encode() in cubin
        assert f"\0.text.{name}\0".encode() in cubin


def test_a_name_that_cuda_has_taken_is_refused(assemble, from_text):
    bytecode = from_text('kernel "vprintf" () { %t: token = print<text="a"> _  return }')
    assert "'vprintf' is taken" in assemble(bytecode, "--gpu-name=sm_90", status=1)


@ct.kernel
def matmul_that_prints(a, c):
    total = ct.zeros((128, 128), ct.float32)
    for k in range(ct.num_tiles(a, 1, (128, 128))):
        total = ct.mma(ct.load(a, (0, k), (128, 128)), ct.load(a, (k, 0), (128, 128)), total)
    ct.print(ct.max(total, 0))
    ct.store(c, (0, 0), total)


def test_a_print_leaves_a_matmul_its_tma(assemble, tmp_path):
    arrays = np.zeros((256, 256), np.float16), np.zeros((128, 128), np.float32)
    assemble(bytecode_of(matmul_that_prints, *arrays), "-gpu-name=sm_90", "-lineinfo")
    listing = nvidia_tool("cuobjdump")("-sass", tmp_path / "k.cubin").stdout
    assert "UTMALDG" in listing
    assert "PREEXIT" not in listing  # It must not let the next kernel start before the last has ended.


@ct.kernel
def talkative(x):
    tile = ct.load(x, (0, 0), (2, 4))
    ct.printf('"); at_prefetch(\\ ??/ é %d\n', tile)
    ct.assert_(tile > 0, '%s" \n')  # noqa: PT009


def test_messages_stay_text(assemble, tmp_path):
    assemble(bytecode_of(talkative, np.zeros((2, 4), np.int32)), "--arch=sm_90")
    cubin = (tmp_path / "k.cubin").read_bytes()
    assert '"); at_prefetch(\\ ??/ é '.encode() in cubin
    assert b': %%s" \n\n\0' in cubin


def test_remarks_name_the_fast_paths_that_are_skipped(assemble, tmp_path):
    ragged = matmul_bytecode(columns=255)
    assert re.search(
        r"remark: .*kernels.py:\d+: .* because ", assemble(ragged, "--arch=sm_90", "--remarks=all")
    )
    flags = ["--remark-format=yaml", "--remarks=all", "--remarks-output-file=r.yaml"]
    assert assemble(ragged, "--arch=sm_90", *flags) == ""
    assert re.match(r"--- !Missed\n(.+\n)*  - Reason: .+\n", (tmp_path / "r.yaml").read_text())


@pytest.mark.parametrize(
    ("length", "flags", "cause"),
    [
        (None, ["--gpu-name", "sm_80"], "before sm_90"),
        (None, ["--gpu-name", "sm_90", "-l", "simt.lib"], "simt.lib cannot be linked"),
        (40, ["--gpu-name", "sm_90"], "malformed Tile IR bytecode"),
    ],
)
def test_what_it_cannot_serve_is_an_error(assemble, length, flags, cause):
    errors = assemble(matmul_bytecode()[:length], *flags, status=1)
    assert errors.startswith("error: ")
    assert cause in errors
    assert "python -m anytile" in errors


@ct.kernel
def misprints(x):
    ct.printf("%99999999999d", ct.load(x, 0, ()))


def test_cutile_finds_the_line_of_an_error(assemble):
    errors = assemble(bytecode_of(misprints, np.zeros(1, np.int32)), "--gpu-name", "sm_90", status=1)
    message, place = _parse_tileir_stderr(errors)
    assert message.startswith("print cannot use")
    assert place.line == misprints._pyfunc.__code__.co_firstlineno + 2


def test_the_version_is_what_clients_parse_and_changes_with_the_program(tileiras, tmp_path):
    copy = shutil.copy(tileiras, tmp_path)
    libraries = {"LD_LIBRARY_PATH": f"{tileiras.parents[1] / 'lib'}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    first, again, other = (
        subprocess.check_output([program, "--version"], text=True, env=os.environ | libraries)
        for program in (tileiras, tileiras, copy)
    )
    assert first == again != other
    assert "anytile" in first
    assert re.search(r"V(\d+\.\d+\.\d+)", first)[1] == "13.5.0"
    assert subprocess.check_output([tileiras, "--list-versions"], text=True).split()[::4] == ["13.1", "13.5"]


@pytest.fixture
def run_as_client(gpu, tileiras, tmp_path):
    if pytest.importorskip("torch").cuda.get_device_capability() < (9, 0):
        pytest.skip("the stand-in needs sm_90 or later")
    settings = {
        "PATH": f"{tileiras.parent}:{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT / 'examples'}:{os.environ.get('PYTHONPATH', '')}",
        "CUDA_TILE_CACHE_DIR": str(tmp_path),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    return lambda *words: subprocess.run([sys.executable, *words], env=os.environ | settings, check=True)


def test_under_nvidias_launcher_with_cuda(run_as_client):
    run_as_client("-m", "pytest", "-q", "--noconftest", ROOT / "tests/python/under_tileiras.py")


def test_the_jax_example_with_cuda(run_as_client):
    pytest.importorskip("jax_plugins.xla_cuda13")
    run_as_client(ROOT / "examples/with_jax.py")
