"""The GPU lowering without warps, and under a race detector, since PoCL hides a missing barrier."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = [
    "test_language.py::test_loop_swaps_and_transposes_what_it_carries[opencl]",
    "test_language.py::test_block_sees_its_own_stores_in_a_loop[opencl]",
    "test_language.py::test_reductions_and_scans_along_any_axis[opencl-(4, 8, 64)-1]",
    "test_language.py::test_reshape_permute_cat_and_extract[opencl-float16]",
    "test_example_kernels.py::test_softmax[opencl-bfloat16-(5, 4096)-(1, 4096)-dense dense]",
    "test_example_kernels.py::test_matmul[opencl-matmul-float16-(33, 17, 40)-(16, 16, 8)-dense dense dense]",
    "test_example_kernels.py::test_matmul[opencl-matmul-bfloat16-"
    "(72, 40, 56)-(64, 16, 16)-transposed dense transposed]",
]


def run_sample(*wrapper, **environment):
    command = [*wrapper, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *SAMPLE]
    done = subprocess.run(
        command,
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=250,
    )
    assert f"{len(SAMPLE)} passed" in done.stdout, done.stdout


def test_without_warps(opencl):
    run_sample(ANYTILE_EMULATE_WARPS="0")


@pytest.mark.parametrize("warps", ["0", "1"])
def test_no_races_and_no_stray_accesses(tmp_path, warps):
    if not shutil.which("oclgrind"):
        pytest.skip("oclgrind is not installed")
    log = tmp_path / "log"
    run_sample(
        "oclgrind", "--data-races", "--local-mem-size", "262144", "--log", log, ANYTILE_EMULATE_WARPS=warps
    )
    assert not log.read_text()
