"""The GPU lowering without warps, and under a race detector, since PoCL hides a missing barrier."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import OCLGRIND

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


def run_sample(tests, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    return subprocess.run(
        command,
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=250,
    ).stdout


@pytest.fixture
def under_oclgrind(tmp_path):
    """Returns pytest's output and Oclgrind's, whose exit status says nothing."""
    if not OCLGRIND.exists():
        pytest.skip("Oclgrind is not installed")
    log = tmp_path / "log"
    settings = {"DATA_RACES": "1", "LOCAL_MEM_SIZE": "262144", "LOG": str(log)}
    # Oclgrind cannot run the 128-bit integers that optimising makes.
    settings["BUILD_OPTIONS"] = "-cl-opt-disable"

    def run(tests, **environment):
        environment = {f"OCLGRIND_{name}": value for name, value in settings.items()} | environment
        return run_sample(tests, OCL_ICD_VENDORS=str(OCLGRIND), **environment), log.read_text()

    return run


def test_without_warps(opencl):
    assert f"{len(SAMPLE)} passed" in run_sample(SAMPLE, ANYTILE_EMULATE_WARPS="0", POCL_EXTRA_BUILD_FLAGS="")


@pytest.mark.parametrize("warps", ["0", "1"])
@pytest.mark.slow
def test_no_races_and_no_stray_accesses(under_oclgrind, warps):
    output, findings = under_oclgrind(SAMPLE, ANYTILE_EMULATE_WARPS=warps)
    assert f"{len(SAMPLE)} passed" in output
    assert not findings


@pytest.mark.slow
def test_copy_rings_and_waves_of_64_have_no_races(under_oclgrind):
    tests = ["test_gathers_and_table_entries_are_copied_ahead[1-16-opencl-sm_89]", "test_tf32[opencl-gfx90a]"]
    output, findings = under_oclgrind([f"test_warp_mmas.py::{test}" for test in tests])
    assert "2 passed" in output
    assert not findings


def test_a_race_is_found_when_barriers_are_taken_out(under_oclgrind, tmp_path):
    header = tmp_path / "no_barriers.h"
    header.write_text("#define barrier(flags)\n")
    _, findings = under_oclgrind(
        SAMPLE[:1], OCLGRIND_BUILD_OPTIONS=f"-include {header}", OCLGRIND_DISABLE_PCH="1"
    )
    assert "data race" in findings
