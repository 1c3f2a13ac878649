"""What clang makes of generated code for AMD's GPUs. These need no GPU."""

import re

import numpy as np
import pytest

import kernels
import mma_kernels
from anytile._core import run_command_line
from views import BF16, F16, F32

pytestmark = pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100"])


@pytest.fixture
def assemble(clang, ir_file, tmp_path, target):
    def run(kernel, *args):
        words = [
            "compile",
            ir_file(kernel, *args),
            "--target",
            target,
            "--emit",
            "assembly",
            "-o",
            tmp_path / "s",
        ]
        assert run_command_line([str(word).encode() for word in words]) == 0
        assembly = (tmp_path / "s").read_text()
        assert f".wavefront_size: {32 if target == 'gfx1100' else 64}" in assembly
        assert ".private_segment_fixed_size: 0" in assembly  # Nothing spills.
        return assembly

    return run


def matrices(*dtypes, shape=(64, 64)):
    return [np.zeros(shape, dtype) for dtype in dtypes]


def test_a_gather_moves_16_bytes_at_a_time(assemble):
    assembly = assemble(kernels.matrix_add_gather, *matrices(F32, F32, F32), 32, 32)
    assert set(re.findall(r"(?:global|flat)_(?:load|store)_(\w+)", assembly)) in ({"dwordx4"}, {"b128"})


def test_rows_are_reduced_and_scanned_within_waves(assemble):
    assert "ds_bpermute_b32" in assemble(kernels.softmax, *matrices(BF16, BF16), 1, 4096)
    assert "ds_bpermute_b32" in assemble(kernels.row_cumsum, *matrices(F32, F32), 1024)


@pytest.mark.parametrize(("dtype", "name"), [(F16, "f16"), (BF16, "bf16")])
def test_matmul_uses_matrix_instructions(assemble, target, dtype, name):
    assembly = assemble(kernels.matmul, *matrices(dtype, dtype, dtype), 64, 64, 32)
    assert re.search(rf"v_{'wmma' if target == 'gfx1100' else 'mfma'}_f32_16x16x16_?{name}", assembly)
    assert not re.search(r"v_(pk_)?fmac?_f32", assembly)


def test_integers_use_them_too(assemble, target):
    instruction = {"gfx90a": "16x16x16i8", "gfx942": "16x16x32_i8", "gfx1100": "16x16x16_iu8"}[target]
    assert f"i32_{instruction}" in assemble(mma_kernels.in_the_outputs_type, *matrices("i1", "i1", "i4"), 32)


def test_attention(assemble):
    assembly = assemble(kernels.attention, *matrices(F16, F16, F16, F16, shape=(2, 64, 32)), 32, True, 64, 32)
    assert re.search("v_mfma|v_wmma", assembly)
