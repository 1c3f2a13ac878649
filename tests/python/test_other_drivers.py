"""Drivers, GPUs and shares of one that are not at hand, by way of a stand-in for the driver."""

import re
import subprocess
from pathlib import Path

import pytest

from conftest import ROOT, run_python, wheel_nvrtc


@pytest.fixture
def run_on(tmp_path):
    """Runs a script with a driver that has only the functions of CUDA 12.0, and returns its lines."""

    def run(script, **facts):
        names = re.findall(r"ANYTILE_IMPORT\((\w+)\)", (ROOT / "src/platform/cuda/driver.h").read_text())
        headers = re.search(r"cuda_INCLUDE_DIR:\w+=(.*)", (ROOT / "build/CMakeCache.txt").read_text())[1]
        renamed = re.findall(r"#define (cu\w+) +\S*?(cu\w+_v\d)", Path(headers, "cuda.h").read_text())
        symbols = {dict(renamed).get(name, name) for name in names} | {
            "cuEventElapsedTime",
            "cuStreamGetCaptureInfo_v2",
        }
        rest = "".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in symbols)
        flags = ["-shared", "-fPIC", f"-I{headers}", *(f"-D{name}={value}" for name, value in facts.items())]
        sources = [Path(__file__).with_name("launching_driver.c"), "-xc", "-"]
        subprocess.run(
            ["gcc", *flags, *sources, "-o", tmp_path / "libcuda.so.1"], input=rest.encode(), check=True
        )
        start = """
            os.dup2(1, 2)
            def launch(grid, kernel, shapes, *constants, **choices):
                arrays = [np.zeros(shape, np.float16) for shape in shapes]
                try:
                    anytile.launch(None, grid, kernel, (*arrays, *constants), backend="cuda", **choices)
                except anytile.Error as error:
                    print(error, flush=True)
        """
        return run_python(start + script, LD_LIBRARY_PATH=str(tmp_path)).splitlines()

    return run


def test_a_later_gpu_gets_ptx_and_one_word_on_its_products(run_on):
    script = """
            launch((1,), kernels.vector_add, [8] * 3, 8)
            for depth in (16, 32):
                launch((1, 1), kernels.matmul, [(16, 16)] * 3, 16, 16, depth)
    """
    lines = run_on(script, VERSION=14000, CAPABILITY=140, MULTIPROCESSORS=100, SHARE=100)
    assert "MMAs take the older path" in lines.pop(2)
    assert lines == ["load .target sm_121", "launch 1"] * 3


def test_grids_and_clusters_follow_a_share_of_mps(run_on):
    script = """
            launch((8, 8), kernels.matmul, [(512, 512)] * 3, 64, 64, 64)
            launch((1,), kernels.softmax, [(1, 64)] * 2, 1, 1 << 16)
            launch((1,), kernels.softmax, [(1, 64)] * 2, 1, 1 << 16, cluster=4)
    """
    *launches, refusal = (
        line
        for line in run_on(script, VERSION=13000, CAPABILITY=90, MULTIPROCESSORS=132, SHARE=3)
        if line != "load cubin"
    )
    assert launches == ["launch 3", "launch 2"]
    assert "no room for a cluster of 4 blocks" in refusal


def test_a_driver_of_cuda_12_0_loads_and_names_what_it_lacks(run_on):
    script = f"""
            print(anytile.Stream().multiprocessors)
            try:
                anytile.Stream(multiprocessors=8)
            except anytile.Error as error:
                print(error, flush=True)
            os.environ["ANYTILE_NVRTC"] = {wheel_nvrtc()!r}
            launch((1,), kernels.vector_add, [8] * 3, 8)
    """
    count, confined, launched = run_on(script, VERSION=12000, CAPABILITY=80, MULTIPROCESSORS=108, SHARE=108)
    assert count == "108"
    assert "needs NVIDIA's driver 555" in confined
    assert "NVRTC 13.0 is newer than the driver" in launched
