"""The stand-in for NVIDIA's tileiras, as cuTile Python calls it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anytile
import kernels
from conftest import require

PROGRAM = """
import cuda.tile as ct, kernels, sys, torch
a, b = torch.randint(-3, 4, (2, 1000, 1000), device="cuda").half()
outs, streams = torch.zeros(3, 1000, 1000, device="cuda"), [torch.cuda.Stream() for _ in range(3)]
torch.cuda.synchronize()
for _ in range(20):
    for i, stream in enumerate(streams):
        ct.launch(stream, (8, 8), kernels.matmul, ((a, b, a)[i], (b, a, a)[i], outs[i], 128, 128, 64))
torch.cuda.synchronize()
assert torch.equal(outs, torch.stack([a, b, a]).float() @ torch.stack([b, a, a]).float())
assert "anytile" not in sys.modules
"""


@pytest.fixture
def folder(command):
    return Path(command("--tileiras-path").stdout.strip())


def assemble(folder, tmp_path, bytecode, *flags):
    (tmp_path / "k é.bytecode").write_bytes(bytecode)
    words = [folder / "tileiras", tmp_path / "k é.bytecode", "-o", tmp_path / "k.cubin", *flags]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def exported(tmp_path, kernel, *args):
    anytile.specialise(kernel, args).save(tmp_path / "k.tileirbc")
    return (tmp_path / "k.tileirbc").read_bytes()


@pytest.mark.parametrize("gpu", ["sm_90", "sm_100", "sm_120"])
def test_a_matmul_becomes_a_cubin_with_its_own_name(folder, tmp_path, gpu):
    halves = np.zeros((2, 256, 256), np.float16)
    bytecode = exported(tmp_path, kernels.matmul, *halves, np.zeros((256, 256), np.float32), 64, 128, 32)
    flags = [
        "-O3",
        "--lineinfo",
        "--remarks=all",
        "--remark-format=yaml",
        f"--remarks-output-file={tmp_path}/r",
    ]
    result = assemble(folder, tmp_path, bytecode, "--gpu-name", gpu, *flags)
    if "found no NVRTC" in result.stderr:
        pytest.skip(result.stderr)
    assert (result.returncode, result.stderr) == (0, "")
    assert b"\0.text.matmul" in (tmp_path / "k.cubin").read_bytes()
    assert (tmp_path / "r").exists()


def test_what_it_cannot_serve_is_an_error(folder, tmp_path):
    bytecode = exported(tmp_path, kernels.vector_add, *np.zeros((3, 1024), np.float32), 1024)
    for given, gpu, cause in [(bytecode, "sm_80", "older GPU"), (bytecode[:40], "sm_90", "error: ")]:
        result = assemble(folder, tmp_path, given, "--gpu-name", gpu)
        assert result.returncode == 1
        assert cause in result.stderr
        assert "python -m anytile" in result.stderr
    assert not (tmp_path / "k.cubin").exists()
    assert "anytile" in subprocess.check_output([folder / "tileiras", "--version"], text=True)


def test_nvidias_launcher_runs_it_on_several_streams_with_cuda(folder, tmp_path):
    require("cuda")
    settings = {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "PYTHONPATH": f"{Path(kernels.__file__).parent}:{os.environ.get('PYTHONPATH', '')}",
        "CUDA_TILE_CACHE_DIR": str(tmp_path),
    }
    subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | settings, check=True)
