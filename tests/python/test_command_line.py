"""The anytile command, the bytecode reader behind it, dumps and the cache on disk."""

import random

import cuda.tile as ct
import numpy as np
import pytest
from cuda.tile import compilation

import anytile
import kernels
from anytile._core import run_command_line


def export(path, version="13.4"):
    array = compilation.ArrayConstraint(
        ct.float16,
        2,
        index_dtype=ct.int32,
        stride_lower_bound_incl=0,
        alias_groups=[],
        may_alias_internally=False,
    )
    signature = compilation.KernelSignature(
        [array, array, 4, 64], compilation.CallingConvention.cutile_python_v2(), "soft"
    )
    kernel = kernels.softmax.replace_hints(occupancy=2)
    compilation.export_kernel(
        kernel,
        [signature],
        str(path),
        gpu_code="sm_90",
        output_format="tileir_bytecode",
        bytecode_version=version,
    )
    return path


@pytest.fixture
def bytecode(tmp_path):
    return export(tmp_path / "soft max é.tileirbc")


@pytest.mark.parametrize("version", ["13.1", "13.2", "13.3", "13.4", "13.5"])
def test_inspect_reads_each_version_and_its_own_output(command, tmp_path, version):
    try:
        file = export(tmp_path / "k.tileirbc", version)
    except ValueError as error:
        pytest.skip(f"this cuda-tile cannot write {version}: {error}")
    text = command("inspect", file).stdout
    for part in [
        "writes through %5",
        '"occupancy" 2',
        "padding neg_inf",
        "reduce<axis=1, identities=[-inf]>",
        'kernels.py":',
    ]:
        assert part in text
    (tmp_path / "k.ir").write_text(text)
    assert command("inspect", tmp_path / "k.ir").stdout == text


def test_damaged_bytecode_is_read_or_refused(bytecode, capfdbinary):
    good, rng = bytecode.read_bytes(), random.Random(0)
    statuses = set()
    for _ in range(1500):
        damaged = bytearray(good)
        damaged[rng.randrange(len(good))] = rng.choice([0, 1, 2, 0x7F, 0xFF, rng.randrange(256)])
        bytecode.write_bytes(damaged[: rng.randrange(len(good))] if rng.random() < 0.1 else damaged)
        statuses.add(
            run_command_line([b"compile", bytes(bytecode), b"--target", rng.choice([b"cpu", b"sm_90a"])])
        )
        capfdbinary.readouterr()
    assert statuses == {0, 1}


def test_compile_emits_each_form(command, bytecode, tmp_path):
    both = command("compile", bytecode, "--target", "opencl", "sm_90a").stdout
    assert "__kernel" in both
    assert "__global__" in both
    assert "anytile_soft:" in command("compile", bytecode, "--target", "cpu", "--emit", "assembly").stdout
    command("compile", bytecode, "--target", "cpu", "--emit", "binary", "-o", tmp_path / "out é.so")
    assert (tmp_path / "out é.so").read_bytes().startswith(b"\x7fELF")


def test_dump_shows_each_pass(command, bytecode):
    stages = [
        line[8:]
        for line in command("compile", bytecode, "--target", "cpu", "--dump").stderr.splitlines()
        if line.startswith("// ----")
    ]
    assert stages == [
        "input",
        "use-launch-facts",
        "place-static-memory",
        "log-messages",
        "expand",
        "address-nibbles",
        "rewrite-inductions",
        "simplify",
        "mask-clamped-loads",
        "raise-affine-accesses",
        "merge-short-axes",
        "reroll-loops",
        "remove-dead-code",
        "order-blocks",
        "source",
    ]


def test_errors_name_the_cause_and_lose_nothing(command, bytecode, tmp_path):
    before = bytecode.read_bytes()
    for words, message in [
        (["inspect", tmp_path / "absent"], "No such file"),
        (["inspect", tmp_path], "Is a directory"),
        (["inspect", __file__], "since it is not Tile IR bytecode"),
        (["inspect", bytecode, "--kernel", "other"], "no kernel named 'other'"),
        (["compile", bytecode, "--target", "sm_1"], "unknown target 'sm_1'; the targets are"),
        (["compile", bytecode, "--target", "cpu", "--emit", "binary"], "give -o OUT"),
        (["compile", bytecode, "--target", "opencl", "--emit", "assembly"], "use --emit source"),
        (["compile", bytecode, "--target", "cpu", "-o", bytecode], "is the input"),
    ]:
        assert message in command(*words, status=1).stderr
    assert "--target" in command("compile", bytecode, status=2).stderr
    assert bytecode.read_bytes() == before


def test_unsupported_operation_is_named_with_its_line(command, tmp_path):
    load = '%x: f4e2m1fn, %t: token = load_ptr<semantics=acquire> %p, _, _, _ at "k.py":3:0'
    (tmp_path / "k.ir").write_text(f'kernel "k" (%p: ptr<f4e2m1fn>) {{\n{load}\nreturn\n}}')
    message = command("compile", tmp_path / "k.ir", "--target", "cpu", status=1).stderr
    assert "k.py:3: an access to 4-bit elements cannot be atomic; work" in message


def test_missing_nvrtc_names_the_cure(command, bytecode, monkeypatch):
    monkeypatch.setenv("ANYTILE_NVRTC", "/no/such/libnvrtc.so")
    assert (
        "pip install 'anytile[cu13]'"
        in command("compile", bytecode, "--target", "sm_90a", "--emit", "assembly", status=1).stderr
    )


def test_devices(command):
    table = command("devices").stdout
    assert all(device.description in table for device in anytile.devices())


def test_kernels_are_cached_in_memory_and_on_disk(tmp_path, monkeypatch):
    compiler = tmp_path / "counting cc"
    compiler.write_text('#!/bin/sh\ncase "$*" in *-shared*) echo >> "$0.calls"; esac\nexec gcc "$@"\n')
    compiler.chmod(0o755)
    for name, value in {
        "CC": compiler,
        "CACHE_DIR": tmp_path / "cache",
        "DUMP_DIR": tmp_path / "dumps",
    }.items():
        monkeypatch.setenv(f"ANYTILE_{name}", str(value))
    for kernel in (kernels.vector_add.replace_hints(), kernels.vector_add.replace_hints()):
        for size in (64, 128):
            x = np.ones(size, np.float32)
            anytile.launch(None, (size // 64,), kernel, (x, x, x, 64))
            assert (x == 2).all()
    assert len(list((tmp_path / "dumps").iterdir())) == 2
    assert (tmp_path / "counting cc.calls").read_text() == "\n"
