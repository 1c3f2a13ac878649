"""What NVRTC makes of generated code. These need no GPU."""

import importlib.util
import re

import cuda.tile as ct
import ml_dtypes
import numpy as np
import pytest

import anytile
import kernels
import mma_kernels
from conftest import nvidia_tool
from views import BF16, F16, F32, Placed


def zeros(shape, dtype, kind="dense"):
    return Placed(np.zeros(shape, dtype), kind).view


@pytest.fixture
def compile_ptx(command, ir_file, tmp_path):
    """Returns the PTX and the notes. Any word from ptxas, such as that wgmma was serialised, fails."""

    def run(kernel, *args, target="sm_90a"):
        words = ["compile", ir_file(kernel, *args), "--target", target, "--emit"]
        notes = command(*words, "binary", "-o", tmp_path / "kernel.cubin").stderr.splitlines()
        assert all(line.startswith("note: ") for line in notes), notes
        return command(*words, "assembly").stdout, "\n".join(notes)

    return run


@pytest.mark.parametrize(
    ("kernel", "shape", "tile"),
    [
        (kernels.vector_add, (4096,), (1024,)),
        (kernels.vector_add_gather, (4096,), (1024,)),
        (kernels.matrix_add_gather, (64, 64), (32, 32)),
    ],
    ids=["load", "gather", "gather-2d"],
)
def test_adds_move_16_bytes_at_a_time(compile_ptx, kernel, shape, tile):
    ptx, _ = compile_ptx(kernel, *(zeros(shape, F32) for _ in range(3)), *tile)
    accesses = re.findall(r"\b(?:ld|st)\.(?:global|shared|local)\S*", ptx)
    assert accesses
    assert all(".global" in access and ".v4." in access for access in accesses)
    assert re.search(r"griddepcontrol\.wait|(?:ld|st)\.global", ptx)[0] == "griddepcontrol.wait"
    assert not any(".nc" in access for access in accesses)  # The kernel before may still write them.
    assert f".entry anytile_{kernel._pyfunc.__name__}(" in ptx


@pytest.mark.parametrize(
    "kernel",
    [kernels.matmul, kernels.matmul_grouped_order, kernels.matmul_transposed],
    ids=["plain", "grouped", "transposed"],
)
def test_matmul_becomes_a_hopper_pipeline(compile_ptx, kernel):
    ptx, notes = compile_ptx(kernel, *(zeros((64, 64), BF16) for _ in range(3)), 128, 256, 64)
    assert not notes
    for instruction in [
        "cp.async.bulk.tensor.2d.shared",
        "cp.async.bulk.tensor.2d.global",
        "mbarrier.try_wait",
        "setmaxnreg",
        "multicast::cluster",
        "stmatrix",
        "griddepcontrol.wait",
        "m64n256k16",
        "wgmma.wait_group.sync.aligned 1",
    ]:
        assert instruction in ptx
    assert ".local" not in ptx


@pytest.mark.parametrize("causal", [False, True])
def test_attention_keeps_its_weights_in_registers_and_hides_its_softmax(compile_ptx, causal):
    ptx, notes = compile_ptx(
        kernels.attention, *(zeros((2, 64, 128), BF16) for _ in range(4)), 128, causal, 128, 128
    )
    assert not notes
    assert not re.search(r"\.local|st\.shared\.(?!u32)", ptx)
    assert re.search(
        r"bar\.arrive.*wait_group\.sync\.aligned 1.*?ex2\.approx.*wait_group\.sync\.aligned 0", ptx, re.S
    )
    assert ("atom.global.inc" in ptx) == causal


@pytest.mark.parametrize(
    ("operand", "order", "tile", "instruction"),
    [
        (F32, "dense", (256, 128, 32), "m64n256k8.f32.tf32"),
        (F32, "transposed", (128, 256, 32), "m64n256k8.f32.tf32"),
        (ml_dtypes.float8_e4m3fn, "transposed", (128, 256, 128), "m64n128k32.f32.e4m3"),
        (F16, "dense", (16, 128, 64), "m64n16k16.f32.f16"),
    ],
)
def test_other_types_and_orders_need_no_barrier_in_their_loop(compile_ptx, operand, order, tile, instruction):
    arrays = zeros((64, 64), operand), zeros((64, 64), operand, order), zeros((64, 64), F32)
    ptx, notes = compile_ptx(kernels.matmul_low_precision, *arrays, False, *tile)
    assert not notes
    assert "bar.sync 2," not in ptx[ptx.index("mbarrier.try_wait") : ptx.rindex(instruction)]


def test_the_hardware_does_what_it_has_an_instruction_for(compile_ptx):
    @ct.kernel
    def kernel(small, x, halves, total):
        a, b = ct.load(small, (0,), (1024,)).astype(ct.float32), ct.load(x, (0,), (1024,))
        c = ct.truediv(ct.add(a, b, flush_to_zero=True), b, rounding_mode=ct.RoundingMode.FULL)
        ct.store(small, (0,), ct.tanh(c, rounding_mode=ct.RoundingMode.APPROX).astype(small.dtype))
        h = ct.load(halves, (0,), (1024,))
        ct.atomic_add(total, ct.arange(1024, dtype=ct.int32), h * h + h)

    ptx, _ = compile_ptx(kernel, *(zeros(1024, each) for each in (ml_dtypes.float8_e4m3fn, F32, F16, F16)))
    expected = (
        "f16x2.e4m3x2 add.rn.ftz.f32 div.full.f32 tanh.approx e4m3x2.f32 fma.rn.f16x2 add.noftz.v4.f16x2"
    )
    assert [instruction for instruction in expected.split() if instruction not in ptx] == []
    assert len(re.findall(r"membar|fence\.(?:sc|acq_rel)", ptx)) == 2


def test_a_scaled_mma_runs_on_tensor_cores(compile_ptx):
    @ct.kernel
    def kernel(a, scales, c):
        tile, scale = ct.load(a, (0, 0), (64, 64)), ct.load(scales, (0, 0), (64, 2))
        zero = ct.zeros((64, 64), ct.float32)
        ct.store(c, (0, 0), ct.mma_scaled(tile, scale, tile.transpose(), scale.transpose(), zero))

    types = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu, F32
    assert "f32.bf16.bf16" in compile_ptx(kernel, *(zeros((64, 64), each) for each in types))[0]


def test_a_wide_accumulator_compiles_beside_a_second_cta(compile_ptx):
    ptx, _ = compile_ptx(kernels.matmul, *(zeros((64, 64), BF16) for _ in range(3)), 64, 256, 16)
    assert ".minnctapersm 2" in ptx


def test_a_long_row_is_shared_out_over_a_cluster(compile_ptx):
    ptx, notes = compile_ptx(kernels.softmax, zeros((2, 64), BF16), zeros((2, 64), BF16), 1, 32768)
    assert not notes
    assert "st.async.shared::cluster" in ptx
    assert "prefetch.global.L2" in ptx


def test_a_scan_too_large_for_registers_is_not_unrolled(compile_ptx):
    ptx, notes = compile_ptx(
        kernels.row_cumsum, zeros((2, 64), F32), zeros((2, 64), F32), 1 << 19, target="sm_80"
    )
    assert "kept in global memory" in notes
    assert ptx.count("shfl.sync") < 100


def test_the_longest_rows_do_not_spill(compile_ptx, tmp_path):
    compile_ptx(kernels.softmax, zeros((2, 64), BF16), zeros((2, 64), BF16), 1, 262144)
    assert "STACK:0 " in nvidia_tool("cuobjdump")("-res-usage", tmp_path / "kernel.cubin").stdout


@pytest.mark.parametrize(
    ("kernel", "shape", "constants", "warps"),
    [
        (kernels.matmul, (64, 64), (64, 128, 64), 8),  # A pair of blocks halves the loads that bound it.
        (kernels.matmul, (64, 64), (128, 256, 64), 8),
        (kernels.attention, (2, 64, 64), (64, False, 64, 64), 4),  # More would exchange their weights.
        (kernels.attention, (2, 64, 64), (64, False, 256, 64), 16),
        (kernels.attention, (2, 64, 128), (128, False, 256, 64), 8),  # More would spill.
    ],
)
def test_the_cost_model_picks_the_warps_that_were_fastest(command, ir_file, kernel, shape, constants, warps):
    arrays = (zeros(shape, BF16) for _ in range(len(shape) + 1))
    dump = command("compile", ir_file(kernel, *arrays, *constants), "--target", "sm_90a", "--dump").stderr
    assert re.search(r"---- choose-warps\n.*?\bwarps=(\d+)", dump)[1] == str(warps)


def test_other_mma_kernels_are_pipelined_too(compile_ptx):
    q, k, v, out = (zeros((2, 128, 64), F16) for _ in range(4))
    ptx, notes = compile_ptx(mma_kernels.attention, q, k, v, out, 128, 64, 64)
    assert "cp.async.bulk.tensor.3d.shared" in ptx
    assert not notes
    ptx, notes = compile_ptx(mma_kernels.persistent_batch, q, k, zeros(2, np.int32), zeros((2, 64, 64), F32))
    assert "wgmma.wait_group.sync.aligned 1" in ptx
    assert "the load" not in notes


@pytest.mark.parametrize(
    ("dtype", "kinds", "tile", "reason"),
    [
        (
            F16,
            "misaligned dense dense",
            (64, 64, 64),
            "load is not started ahead, because .*: its array is not aligned to 16 bytes",
        ),
        (
            F16,
            "dense strided dense",
            (64, 64, 64),
            "load is not started ahead, because no axis of its tile is known to be contiguous",
        ),
        (
            F16,
            "dense dense padded",
            (64, 64, 64),
            "store is not done by TMA, because its rows",
        ),
        (F16, "dense dense dense", (32, 32, 32), "MMA uses mma.sync, not wgmma, because its tile is smaller"),
        (F16, "dense dense dense", (8, 8, 32), "MMA does not use tensor cores, because its tile is smaller"),
        (
            F32,
            "dense dense dense",
            (64, 64, 16),
            "MMA does not use tensor cores, because its operands are f32",
        ),
    ],
)
def test_each_skipped_fast_path_gives_its_reason(compile_ptx, dtype, kinds, tile, reason):
    arrays = [zeros((64, 61 if kind == "padded" else 64), dtype, kind) for kind in kinds.split()]
    assert re.search(rf"kernels\.py:\d+: the {reason}", compile_ptx(kernels.matmul, *arrays, *tile)[1])


@pytest.mark.parametrize(
    ("target", "operand", "instruction"),
    [
        ("sm_75", F16, "m16n8k8.row.col.f32.f16"),
        ("sm_80", BF16, "m16n8k16.row.col.f32.bf16"),
        ("sm_86", F32, "m16n8k8.row.col.f32.tf32"),
        ("sm_87", ml_dtypes.float8_e5m2, "m16n8k16.row.col.f32.f16"),
        ("sm_120", ml_dtypes.float8_e4m3fn, "m16n8k32.row.col.f32.e4m3"),
    ],
)
def test_other_gpus_use_mma_sync(compile_ptx, target, operand, instruction):
    arrays = zeros((64, 64), operand), zeros((64, 64), operand, "transposed"), zeros((64, 64), F32)
    ptx, notes = compile_ptx(kernels.matmul_low_precision, *arrays, False, 64, 64, 32, target=target)
    assert not notes
    assert f"mma.sync.aligned.{instruction}" in ptx
    assert "ldmatrix" in ptx
    assert ("cp.async.cg" in ptx) == (target != "sm_75")
    assert ".local" not in ptx


def test_attention_on_ampere_has_one_barrier_in_its_loop(compile_ptx):
    arrays = (zeros((2, 64, 64), F16) for _ in range(4))
    ptx, notes = compile_ptx(kernels.attention, *arrays, 64, False, 64, 64, target="sm_80")
    assert not notes
    loop = ptx[ptx.index("cp.async.wait_group") : ptx.rindex("mma.sync")]
    assert loop.count("bar.sync") == 1
    assert "st.shared" not in loop


@pytest.mark.parametrize(
    ("target", "tile", "stages"),
    [("sm_80", (128, 256, 64), 3), ("sm_86", (128, 256, 64), 2), ("sm_86", (128, 256, 128), None)],
)
def test_a_pipeline_fits_the_targets_own_shared_memory(command, ir_file, target, tile, stages):
    done = command(
        "compile",
        ir_file(kernels.matmul, *(zeros((64, 64), F16) for _ in range(3)), *tile),
        "--target",
        target,
        "--dump",
    )
    if stages:
        assert re.findall(r"= pipeline<.*\bstages=(\d+)", done.stderr)[-1] == str(stages)
    else:
        assert "not started ahead, because the pipelines' stages do not fit" in done.stderr


@pytest.fixture
def oddly_named(tmp_path):
    path = tmp_path / 'my "noyau" é %n ??= \\.py'
    path.write_text(
        "import cuda.tile as ct\n@ct.kernel\ndef größe(x):\n"
        "    ct.store(x, (0,), ct.load(x, (0,), (8,)) + 1)\n",
        "utf-8",
    )
    spec = importlib.util.spec_from_file_location("odd", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.größe


def test_lines_point_at_the_users_file(compile_ptx, oddly_named):
    ptx, _ = compile_ptx(oddly_named, zeros(8, F32))
    number = re.search(r'\.file\s+(\d+) ".*noyau', ptx)[1]
    assert re.search(rf"\.loc\s+{number} 4 ", ptx)


def test_any_name_and_path_runs(oddly_named, backend):
    x = np.zeros(8, F32)
    anytile.launch(None, (1,), oddly_named, (x,), backend=backend)
    assert (x == 1).all()
