"""Bundles, fatbins and bytecode, from Python and from the command."""

import os
import re
import shutil
import subprocess
import sys
from typing import Annotated

import cuda.tile as ct
import numpy as np
import pytest
from cuda.tile import compilation

import anytile
import kernels
from conftest import nvidia_tool


def ones(*shape):
    return np.ones(shape, np.float32)


def export(kernel, parameters, path):
    """As another front end would, with nothing beside the bytecode."""
    signature = compilation.KernelSignature(parameters, compilation.CallingConvention.cutile_python_v2(), "k")
    compilation.export_kernel(
        kernel,
        [signature],
        str(path),
        gpu_code=None,
        output_format="tileir_bytecode",
        bytecode_version="13.3",
    )
    return path


def array(rank, **facts):
    return compilation.ArrayConstraint(
        ct.float32,
        rank,
        index_dtype=ct.int32,
        stride_lower_bound_incl=0,
        alias_groups=[],
        may_alias_internally=False,
        **facts,
    )


@pytest.fixture
def add_file(tmp_path):
    aligned = array(1, stride_constant=[1], shape_divisible_by=4, base_addr_divisible_by=16)
    return export(kernels.vector_add, [aligned] * 3 + [64], tmp_path / "add é.tileirbc")


def test_any_bytecode_launches(launch, add_file):
    add = anytile.Bundle.load(add_file).kernel()
    for first, length in [(0, 100), (1, 99)]:
        x, y = np.arange(100, dtype=np.float32)[first:], ones(length)
        launch((2,), add, x, (y,), y)
        np.testing.assert_array_equal(y, x + 1)


def test_matching_code_needs_no_compiler(command, add_file, tmp_path, monkeypatch):
    file = tmp_path / "add é.bundle"
    command("compile", add_file, "--target", "x86-64", "sm_90a", "compute_80", "--emit", "bundle", "-o", file)
    listed = re.findall(r"// (.* for \S+): \d+ bytes", command("inspect", file).stdout)
    assert listed == ["machine code for x86-64", "machine code for sm_90a", "PTX for compute_80"]

    monkeypatch.setenv("PATH", "")
    add, x, y = anytile.Bundle.load(file).kernel("k"), ones(100), ones(100)
    anytile.launch(None, (2,), add, (x, x, y))
    assert (y == 2).all()
    assert add.prepare((x, x, y)) == "machine code for x86-64"
    assert add.prepare((x, x, y), backend="check") == "Tile IR"
    for arguments, reason in [
        ((x[1:97], x[:96], y[:96]), "the address of array #1 is not a multiple of 16"),
        ((x, x, y[:99]), "extent 0 of array #3 is not a multiple of 4"),
        ((x, y, y), "array #3 is written, and overlaps"),
    ]:
        with pytest.raises(anytile.Error, match=f"compiled again, because {reason}.*Install gcc"):
            anytile.launch(None, (2,), add, arguments)
    assert (y == 2).all()


@pytest.mark.parametrize("kernel", [kernels.matrix_add_gather, kernels.matmul])
def test_dimensions_that_another_front_end_compiled_in_are_checked(kernel, tmp_path):
    fixed = array(2, shape_constant=[None, 8], stride_constant=[16, 1])
    tiles = [8, 8, 8] if kernel is kernels.matmul else [8, 8]
    stored = anytile.Bundle.load(export(kernel, [fixed, array(2), array(2), *tiles], tmp_path / "k")).kernel()
    b, c = ones(8, 8), ones(8, 8)
    anytile.launch(None, (1, 1), stored, (ones(8, 16)[:, :8], b, c), backend="check")
    assert (c == (8 if kernel is kernels.matmul else 2)).all()
    for a, reason in [
        (ones(8, 8), "stride 0 of array #1 is 8, and was compiled in as 16"),
        (ones(8, 16)[:, ::2], "stride 1 of array #1 is 2, and was compiled in as 1"),
        (ones(8, 16), "extent 1 of array #1 is 16, and was compiled in as 8"),
    ]:
        with pytest.raises(anytile.Error, match=reason):
            anytile.launch(None, (1, 1), stored, (a, b, c), backend="check")


@ct.kernel
def scale_all(arrays, factor, length: Annotated[ct.Array, ct.ArrayAnnotation(static_shape_dims=(0,))]):
    x = arrays[ct.bid(0)]
    ct.store(x, (0,), ct.load(x, (0,), (4,)) * factor + length.shape[0])


def test_python_writes_a_bundle_of_variants(tmp_path):
    variants = [anytile.specialise(scale_all, ([ones(4)], 1.0, ones(n))) for n in (1, 2)]
    (variants[0] + variants[1]).compile(["cpu"]).save(tmp_path / "k")
    bundle = anytile.Bundle.load(tmp_path / "k")
    assert bundle.names() == ["scale_all"]
    arrays = [ones(4), ones(8)]
    assert bundle.kernel().prepare((arrays, 3, ones(2))).startswith("machine code for")
    anytile.launch(None, (2,), bundle.kernel(), (arrays, np.float32(3), ones(2)))
    assert [x.tolist() for x in arrays] == [[5] * 4, [5] * 4 + [1] * 4]
    for arguments, reason in [
        ((arrays, 3, ones(3)), "extent 0 of array #3 is 3, and was compiled in as 1"),
        (([ones(8)[::2]], 3, ones(1)), "stride 0 of array #1 is 2"),
        ((arrays, "3", ones(1)), "argument 2 is a str"),
    ]:
        with pytest.raises(anytile.Error, match=reason):
            anytile.launch(None, (1,), bundle.kernel(), arguments)

    (tmp_path / "plain").write_bytes(variants[0].bytecode())
    anytile.launch(None, (1,), anytile.Bundle.load(tmp_path / "plain").kernel(), (arrays, 2, ones(1)))
    assert (arrays[0] == 11).all()


@pytest.mark.usefixtures("gpu")
def test_a_bundle_takes_gpu_arrays():
    torch = pytest.importorskip("torch")
    bundle = anytile.specialise(kernels.vector_add, (ones(4), ones(4), ones(4), 64)).compile(["compute_80"])
    x, y = torch.ones(100, device="cuda"), torch.ones(100, device="cuda")
    assert bundle.kernel().prepare((x, x, y)) == "PTX for compute_80"
    anytile.launch(None, (2,), bundle.kernel(), (x, x, y))
    assert (y == 2).all()


def test_cutiles_bytecode_round_trips(command, tmp_path):
    source = export(
        kernels.softmax.replace_hints(occupancy=2), [array(2), array(2), 4, 64], tmp_path / "theirs"
    )
    command("compile", source, "--emit", "bytecode", "-o", tmp_path / "ours")
    assert command("inspect", tmp_path / "ours").stdout == command("inspect", source).stdout


def test_a_damaged_bundle_is_refused(command, add_file, tmp_path):
    file = tmp_path / "k"
    anytile.Bundle.load(add_file).save(file)
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert "k: this bundle is damaged: its checksum" in command("inspect", file, status=1).stderr


def test_cuobjdump_reads_a_fatbin(command, add_file, tmp_path):
    file = tmp_path / "k.fatbin"
    refusal = command(
        "compile", add_file, "--target", "sm_80", "cpu", "--emit", "binary", "-o", file, status=1
    )
    assert "use --emit bundle" in refusal.stderr
    command(
        "compile",
        add_file,
        "--target",
        "sm_80",
        "sm_90a",
        "sm_120",
        "compute_80",
        "--emit",
        "binary",
        "-o",
        file,
    )
    done = nvidia_tool("cuobjdump")("-sass", "-ptx", file)
    assert done.returncode == 0, done.stderr
    dump = done.stdout
    entries = re.findall(r"Fatbin (\w+) code:\n=+\narch = (\w+)", dump)
    assert entries == [("elf", "sm_80"), ("elf", "sm_90a"), ("elf", "sm_120"), ("ptx", "sm_80")]
    assert dump.count("Function : anytile_k") == 3
    assert ".entry anytile_k" in dump


@ct.kernel
def halve(x, arrays, offset):
    ct.store(x, (0,), ct.load(arrays[0], (0,), (4,)) // 2 + ct.astype(offset, x.dtype))


@pytest.mark.parametrize(("own", "other"), [(np.int32, np.uint32), (np.uint8, np.int8)])
def test_integers_of_the_other_sign_are_refused(own, other, tmp_path):
    x, y = np.full(4, -2).astype(own), np.full(4, -2).astype(other)
    anytile.specialise(halve, (x, [x], 0)).save(tmp_path / "k")
    bundle = anytile.Bundle.load(tmp_path / "k")
    for arguments, reason in [
        ((y, [x], 0), f"argument 1 has elements of {y.dtype}_t, and the kernel was built for {x.dtype}_t"),
        ((x, [x, y], 0), f"argument 2 has elements of {y.dtype}_t"),
        ((x, [x], 2**31), "argument 3 is 2147483648, which does not fit in int32_t"),
    ]:
        with pytest.raises(anytile.Error, match=reason):
            anytile.launch(None, (1,), bundle.kernel(), arguments)
    both = (bundle + anytile.specialise(halve, (y, [y], 0))).kernel()
    for array in (x, y):
        expected = array // 2
        anytile.launch(None, (1,), both, (array, [array.copy()], 0), backend="check")
        np.testing.assert_array_equal(array, expected)


@pytest.mark.usefixtures("clang")
def test_a_bundle_does_not_depend_on_where_it_was_built(tmp_path):
    script = """
import sys, anytile, kernels, numpy as np
sys.modules["torch"] = None  # cuTile would import it, which is slow.
x = np.ones((64, 64), np.float16)
bundle = anytile.specialise(kernels.matmul, (x, x, x.copy(), 64, 64, 32))
bundle.compile(["cpu", "sm_90a", "compute_80", "gfx942"]).save("k")
"""
    folders, builds = [tmp_path / "first", tmp_path / "second place"], []
    for seed, folder in enumerate(folders):
        folder.mkdir()
        shutil.copy(kernels.__file__, folder)
        settings = {"TMPDIR": str(folder), "ANYTILE_CACHE_DIR": "", "PYTHONHASHSEED": str(seed)}
        builds.append(subprocess.Popen([sys.executable, "-c", script], cwd=folder, env=os.environ | settings))
    assert [build.wait() for build in builds] == [0, 0]
    first, second = ((folder / "k").read_bytes() for folder in folders)
    assert first == second
    assert bytes(tmp_path) not in first


COUNTER = """
kernel "add" (%n: i32) {
  %m: i32 = assume<divisible_by=2> %n
  %total: ptr<i32> = get_global<text="total", count=1, values=[10]>
  %old: i32, %a: token = atomic_rmw<semantics=relaxed, mode=add> %total, %n, _, _
  return
}
kernel "read" (%out: ptr<i32>) {
  %total: ptr<i32> = get_global<text="total", count=1, values=[10]>
  %x: i32, %a: token = load_ptr %total, _, _, _
  %b: token = store_ptr %out, %x, _, _
  return
}
"""


@pytest.fixture
def counter(tmp_path):
    """Bytecode of a module, and of its kernel `read` alone."""
    (tmp_path / "text").write_text(COUNTER)
    for name, words in [("module", []), ("read", [b"--kernel", b"read"])]:
        words += [b"--emit", b"bytecode", b"-o", bytes(tmp_path / name)]
        assert anytile._core.run_command_line([b"compile", bytes(tmp_path / "text"), *words]) == 0
    return tmp_path / "module", tmp_path / "read"


def test_the_kernels_of_a_module_share_its_globals(launch, counter, tmp_path):
    def total_after_adding(bundle, *numbers):
        for n in numbers:  # An odd one is compiled again, without the assumption.
            launch((1,), bundle.kernel("add"), n)
        out = np.zeros(1, np.int32)
        launch((1,), bundle.kernel("read"), out)
        return out[0]

    module, read = map(anytile.Bundle.load, counter)
    assert total_after_adding(module, 2, 3) == 15
    assert total_after_adding(module, 4) == 19
    assert total_after_adding(anytile.Bundle.load(counter[0])) == 10
    (read + module).save(tmp_path / "joined")
    assert total_after_adding(anytile.Bundle.load(tmp_path / "joined"), 2) == 10


def test_a_comparison_starts_from_the_globals_as_they_are(counter):
    module, out = anytile.Bundle.load(counter[0]), np.zeros(1, np.int32)
    anytile.launch(None, (1,), module.kernel("add"), (2,), backend="cpu")
    report = anytile.check(None, (1,), module.kernel("read"), (out,), backend="cpu")
    assert (report.findings, report.compared, out[0]) == ([], 1, 12)
