"""Kernels that are written in Triton."""

import math
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

import anytile

pytest.importorskip("triton")
import kernels_in_triton as kernels

F16, F32, I32 = np.float16, np.float32, np.int32
ROOT = Path(__file__).parents[2]
SEED = ROOT / "tests/fuzz/ttir_seeds/recurrence.ttir"


@pytest.fixture
def run(backend):
    return lambda kernel, *args, grid=(1,): anytile.launch(None, grid, kernel, args, backend=backend)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("stride", [1, 3])
def test_masks_strides_and_scalars(run, stride):
    x, out = np.arange(300, dtype=F32), np.zeros(101, F32)
    run(kernels.scale, x, out, stride, 100, 0.5, 64, grid=(2,))
    assert out.tolist() == [*(x[::stride][:100] / 2), 0]


def test_division_rounds_toward_zero(run):
    quotients, remainders = np.zeros(4, I32), np.zeros(4, I32)
    run(kernels.divide, np.array([7, -7, 7, -7], I32), np.array([2, 2, -2, -2], I32), quotients, remainders)
    assert (quotients.tolist(), remainders.tolist()) == ([3, -3, -3, 3], [1, -1, 1, -1])


def test_a_dot_of_f32_is_in_tf32(run):
    a, b, c = np.full((16, 32), 1 + 2**-14, F32), np.ones((32, 16), F32), np.zeros((16, 16), F32)
    run(kernels.matmul, a, b, c, 32, 16)
    assert (c == 32).all()


def test_pointers_that_advance_in_a_loop(run):
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(F16) for shape in [(64, 192), (192, 64)])
    c = np.zeros((64, 64), F32)
    run(kernels.matmul, a, b, c, 192, 64)
    np.testing.assert_array_equal(c, a.astype(F32) @ b)


@pytest.mark.parametrize("backend", ["check", "cuda"], indirect=True)
def test_top_k(run):
    x, out = np.random.default_rng(0).normal(size=(8, 64)).astype(F16), np.zeros((8, 8), F16)
    run(kernels.top, x, out, 64, 8, 8)
    np.testing.assert_array_equal(out, -np.sort(-x)[:, :8])


def test_cuda_code_shifts_before_it_masks(command, tmp_path):
    """NVRTC 13.0 miscompiles the other order, in this kernel."""
    anytile.specialise(kernels.top, (np.zeros((8, 64), F16), np.zeros((8, 8), F16), 64, 8, 8)).save(
        tmp_path / "top"
    )
    source = command("compile", tmp_path / "top", "--target", "sm_90a").stdout
    assert re.search(r">> 1\) & 7", source)
    assert not re.search(r"& \d+u?\) (>>|/) \d", source.partition("__global__")[2])


def test_a_join_of_scalars(run):
    out = np.zeros(2, I32)
    run(kernels.join_scalars, np.array([4], I32), np.array([9], I32), out)
    assert out.tolist() == [4, 9]


def test_a_scan_with_its_own_combiner_and_a_histogram(run):
    factors, terms = np.arange(16, dtype=I32) % 3, np.arange(16, dtype=I32) ** 2 % 4
    out, counts, expected = np.zeros(16, I32), np.zeros(4, I32), [0]
    run(kernels.recurrence, factors, terms, out, counts)
    for factor, term in zip(factors, terms, strict=True):
        expected.append(expected[-1] * factor + term)
    assert (out.tolist(), counts.tolist()) == (expected[1:], [8, 8, 0, 0])


def test_map_elementwise_follows_each_elements_branches(run):
    out = np.zeros((3, 8), I32)
    run(kernels.map_with_branches, np.arange(8, dtype=I32), np.array([0, 2, 1, 0, 9, 2, 2, -3], I32), out)
    assert out.tolist() == [[0, -1, 1, 0, -1, 1, 1, 1], [0, 0, 2, 0, 0, 2, 3, -2], [1, 0, 3, 2, 5, 4, 7, 6]]


def test_a_descriptor_takes_the_extremes_of_floats(run):
    x, before = np.random.default_rng(0).normal(size=(2, 16)).astype(F16)
    least, most = before.copy(), before.copy()
    run(kernels.extremes, x, least, most)
    assert (least.tolist(), most.tolist()) == (np.minimum(x, before).tolist(), np.maximum(x, before).tolist())


def test_check_finds_the_tensor_at_an_address(torch):
    def findings(size):
        x = torch.ones(size, dtype=torch.int8)
        args = (torch.tensor([x.data_ptr()]), torch.zeros(1, dtype=torch.int32))
        return [each.kind for each in anytile.check(None, (1,), kernels.through_table, args).findings]

    assert (findings(4), findings(3)) == ([], ["outside"])


def test_while_and_an_early_return(run):
    steps = np.full(7, -1, I32)
    run(kernels.collatz, steps, grid=(7,))
    assert steps.tolist() == [-1, 0, 1, 7, 2, 5, 8]


def test_a_programs_accesses_keep_their_order(run):
    x, out = np.zeros(256, I32), np.zeros(256, I32)
    run(kernels.write_then_read, x, x, out)
    assert out.tolist() == list(range(255, -1, -1))


def test_a_tensor_descriptor_pads_with_zeros(run):
    x, out = np.arange(12 * 24, dtype=F32).reshape(12, 24), np.ones((8, 16), F32)
    run(kernels.copy_corner, x, out, 12, 24)
    np.testing.assert_array_equal(out, np.pad(x[8:, 16:], [(0, 4), (0, 8)]))


def test_libdevice_rounds_each_step_and_is_exact_at_a_power_of_ten(run):
    a, out = F32(1 + 2**-12), np.ones(2, F32)
    run(kernels.round_each_step, np.array([a, 1000, -(a * a)], F32), out)
    assert out.tolist() == [0, 3]


@pytest.mark.parametrize(("constant", "expected"), [(1, 7), (1.0, -7)])
def test_debug_mode_the_target_and_constants_that_compare_equal(constant, expected):
    out = np.zeros(1, F32)
    anytile.launch(None, (1,), kernels.count_on_cuda, (out, constant))
    assert out[0] == expected


def test_a_bundle_holds_erf(backend, tmp_path):
    x, out = np.linspace(1e-6, 2, 16, dtype=F32), np.zeros(16, F32)
    anytile.specialise(kernels.maths, (x, out)).save(tmp_path / "maths")
    anytile.launch(
        None, (1,), anytile.Bundle.load(tmp_path / "maths").kernel("maths"), (x, out), backend=backend
    )
    np.testing.assert_allclose(out, [math.erf(v) + math.log1p(v) for v in x], rtol=1e-6)


def test_a_stored_kernel_refuses_what_triton_compiled_in():
    x, out = np.ones(300, F32), np.zeros(100, F32)
    stored = anytile.specialise(kernels.scale, (x, out, 1, 96, 0.5, 128)).kernel("scale")
    anytile.launch(None, (1,), stored, (x, out, 1, 80, 2.0))
    assert out.sum() == 160
    anytile.launch(None, (1,), stored, (x, out, 1, 97, 1.0))
    assert out.sum() == 97
    with pytest.raises(anytile.Error, match="is 3, and was compiled in as 1"):
        anytile.launch(None, (1,), stored, (x, out, 3, 96, 2.0))


@pytest.mark.parametrize("backend", ["opencl"], indirect=True)
def test_a_pointer_from_memory_needs_the_arrays_own_device(backend):
    target, out = np.array([42], I32), np.zeros(1, I32)
    args = np.array([target.ctypes.data]), out
    anytile.launch(None, (1,), kernels.through_table, args)
    assert out[0] == 42
    with pytest.raises(anytile.Error, match="makes pointers from integers"):
        anytile.launch(None, (1,), kernels.through_table, args, backend=backend)


def test_inline_ptx_runs_only_on_cuda(run, backend):
    x, out = np.arange(64, dtype=np.uint8) * 3, np.zeros(64, np.uint8)
    if backend == "cuda":
        run(kernels.add_bytes, x, out)
        np.testing.assert_array_equal(out, x + x)
    else:
        with pytest.raises(
            anytile.Error, match=r"kernels_in_triton.py:\d+: inline PTX runs only on the cuda"
        ):
            run(kernels.add_bytes, x, out)


def test_a_masked_load_without_other_is_padding():
    args = np.ones((2, 10), F32), np.zeros(2, F32), 10, 10, 16, False
    (finding,) = anytile.check(None, (2,), kernels.sum_rows, (*args, None)).findings
    assert finding.kind == "padding"
    assert "tl.store(out + row, tl.sum(total))" in str(finding)
    assert anytile.check(None, (2,), kernels.sum_rows, (*args, 0))


def test_meta_tensors_show_an_overflow_at_full_size(torch):
    x, out = torch.empty(400_000, 128_256, device="meta"), torch.empty(400_000, device="meta")
    narrow, wide = (
        anytile.check(
            None, (len(x),), kernels.sum_rows, (x, out, 128_256, 128_256, 4096, is_wide, 0), blocks="edges"
        )
        for is_wide in (False, True)
    )
    assert narrow.findings[0].kind == "wrap"
    assert wide
    assert "arrays with no memory" in str(wide)


def test_what_an_unknown_value_decides_goes_unchecked(torch):
    out = torch.ones(4, dtype=torch.int32)
    report = anytile.check(
        None, (4,), kernels.look_up, (out.to("meta"), torch.ones_like(out), out), unwritten=True
    )
    assert report
    assert re.search("the addresses at .*the branch", str(report), re.DOTALL)
    assert out.tolist() == [1, 1, 1, 1]


def test_only_check_takes_meta_tensors(torch):
    x = torch.empty(4, dtype=torch.int32, device="meta")
    with pytest.raises(anytile.Error, match="argument 'steps'"):
        anytile.check(None, (4,), kernels.collatz, (x,), backend="cpu")


def test_explain_and_tune_take_a_triton_kernel():
    x, out = np.ones(4096, F32), np.zeros(4096, F32)
    assert (
        "kernels_in_triton.py"
        in anytile.explain(None, (4,), kernels.scale, (x, out, 1, 4096, 2.0, 1024), target="sm_90a").text
    )
    trials = anytile.tune(
        None,
        lambda b: (4096 // b,),
        kernels.scale,
        lambda b: (x, out, 1, 4096, 2.0, b),
        [64, 512],
        choices=[{}],
    )
    assert sorted(trial.configuration for trial in trials) == [64, 512]
    assert (out == 2).all()


def test_missing_arguments_are_named():
    with pytest.raises(anytile.Error, match=r"kernel 'divide' takes \(a, b, .*missing 3"):
        anytile.launch(None, (1,), kernels.divide, (np.zeros(4, I32),))


def test_an_unchanged_program_with_a_tuner(command, tmp_path, torch):
    script = tmp_path / "tuned é.py"
    text = f"""
        import runpy, torch, triton, triton.language as tl

        configurations = [triton.Config({{"block": 2**i}}) for i in range(2, 8)]

        @triton.autotune(configurations, ["n"], reset_to_zero=["total"])
        @triton.heuristics({{"is_even": lambda args: args["n"] % args["block"] == 0}})
        @triton.jit
        def add_up(x, total, n, block: tl.constexpr, is_even: tl.constexpr):
            i = tl.program_id(0) * block + tl.arange(0, block)
            tl.atomic_add(total, tl.sum(tl.load(x + i) if is_even else tl.load(x + i, i < n, 0)))

        x, total = torch.ones(100, device="cuda"), torch.zeros(1, device="cuda")
        add_up[lambda given: (triton.cdiv(100, given["block"]),)](x, total, n=100)
        print(total.item(), len(add_up.configs_timings))
        runpy.run_path({str(ROOT / "examples/triton_softmax.py")!r}, run_name="__main__")
    """
    script.write_text(textwrap.dedent(text), "utf-8")
    assert command("--backend", "check", script).stdout == "100.0 3\nThe kernel agrees with PyTorch\n"


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_the_command_reads_ttir(command, tmp_path, start):
    (tmp_path / "k é.ttir").write_bytes(start + SEED.read_bytes().replace(b"\n", b"\r\n"))
    assert "scan<" in command("inspect", tmp_path / "k é.ttir").stdout
    assert "__global__" in command("compile", tmp_path / "k é.ttir", "--target", "sm_90a").stdout


def test_damaged_ttir_is_refused_by_line(command, tmp_path):
    (tmp_path / "k.ttir").write_text(SEED.read_text()[:900])
    assert re.search(r"k\.ttir: line \d+", command("inspect", tmp_path / "k.ttir", status=1).stderr)


def test_a_launch_can_be_handed_back_to_triton(torch):
    if not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    x, out = torch.arange(300.0, device="cuda"), torch.zeros(101, device="cuda")
    args = x, out, 3, 100, 0.5, 64
    assert not anytile.check(None, (2,), kernels.scale, args, backend="triton").findings
    anytile.launch(None, (2,), kernels.scale, args, backend="triton")
    assert out.tolist() == [*(x[::3] / 2).tolist(), 0]
