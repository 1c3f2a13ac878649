"""The C++ examples, what the C++ compiler refuses, and what NVIDIA's compiler makes of C++ kernels."""

import os
import re
import subprocess

import pytest
from matplotlib.image import imread

from anytile._core import run_command_line
from conftest import ROOT, nvidia_tool, require


def run(program, *words, **settings):
    done = subprocess.run(
        [ROOT / "build" / program, *words],
        capture_output=True,
        text=True,
        env=os.environ | settings,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_tile_kernels(compiling_backend):
    assert run("example_tiles", ANYTILE_BACKEND=compiling_backend).count("is correct") == 8


@pytest.mark.parametrize("device", ["opencl", "cuda"])
def test_thread_kernels(device):
    require(device)
    output = run("example_threads", ANYTILE_BACKEND=device)
    assert output.startswith(device)
    assert output.count("is correct") == 2


def test_library():
    assert "the best score is correct" in run("example_library")


def test_overlap():
    assert "count_up is correct" in run("example_overlap")


def test_bundle(tmp_path):
    run("example_bundle", tmp_path / "add é", "cpu", "sm_90a", "compute_80")
    output = run("example_bundle", tmp_path / "add é", PATH="", ANYTILE_NVRTC="/absent", ANYTILE_CACHE_DIR="")
    assert len(re.findall(r"(machine code|PTX) for \S+ is correct", output)) == 2


def test_triangle(tmp_path):
    run("example_triangle", tmp_path / "é.png")
    image = imread(tmp_path / "é.png")
    assert image.shape == (300, 400, 4)
    assert image[..., 3].sum() == pytest.approx(340 * 260 / 2, rel=0.002)
    assert image[193, 200].tolist() == pytest.approx([1 / 3, 1 / 3, 1 / 3, 1], abs=0.01)
    assert [image[y, x, :3].argmax() for y, x in [(25, 200), (277, 36), (277, 364)]] == [0, 1, 2]


MISTAKES = [
    ("if (block_id(0) == 0) return;", "C++ cannot branch on a tile"),
    ("load(a, {0}, {4, 4});", "give one index for each axis"),
    ("load(a, {0, 0}, {4});", "give one extent for each axis"),
    ("load(a, {0.5, 0}, {4, 4});", "an index must be an integer"),
    ("arange(block_id(0));", "an extent must be an integer of the host"),
    ("store(a, {0, 0}, arange(4));", "store takes a tile with as many axes"),
    ("store(a, {0, 0}, zeros<double>({4, 4}));", "this value does not fit the element type"),
    ("store(constant, {0}, 1);", "this array is const"),
    ("gather(a, arange(4));", "give one index for each axis, as std::tuple"),
    ("arange<int>(4) + arange<unsigned>(4);", "these element types do not mix"),
    ("arange<float>(4) << 1;", "this operation needs integers"),
    ("zeros<float8_e5m2>({4}) * 2;", "this element type has no arithmetic"),
    ("mma(ones<float16>({4, 4}), ones<float>({4, 4}), ones<float>({4, 4}));", "the operands of mma must"),
    ("if_(arange(4) > 0, [] {});", "a branch needs one bool for the whole tile block"),
    ("min(block_id(0), 16);", "a scalar has no axis to reduce"),
    ("atomic_max(a, std::tuple{0, 0}, 1);", "this atomic needs integers"),
    ("kernel([](float) {});", "a kernel's parameter is an Array"),
    ("Stream().launch(copy, {1}, std::vector<int>());", "this array's element type is not"),
    ("Stream().launch(copy, {1}, Buffer<float, 2>(Device::cpu(), {1, 1}));", "this array's rank is not"),
    ("Stream().launch(copy, {1});", "give one argument for each parameter"),
]


def test_the_compiler_names_each_mistake_and_its_line(tmp_path):
    head = "void f(Array<float, 2> a, Array<const int, 1> constant, Kernel<Array<float, 1>> copy) {"
    lines = [
        "#include <anytile/anytile.h>",
        "using namespace anytile;",
        head,
        *(code for code, _ in MISTAKES),
        "}",
    ]
    (tmp_path / "user.cpp").write_text("\n".join(lines))
    command = ["g++", "-std=c++20", "-fsyntax-only", f"-I{ROOT / 'include'}", tmp_path / "user.cpp"]
    errors = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}).stderr
    reported = {}
    for report in re.split(r"(?=^.*user\.cpp:\d+:\d+: +required from here)", errors, flags=re.MULTILINE)[1:]:
        line = int(re.search(r"user\.cpp:(\d+)", report)[1])
        reported.setdefault(lines[line - 1], re.search(r"error: (.*)", report)[1])
    for code, message in MISTAKES:
        assert f"anytile: {message}" in reported.get(code, ""), code


@pytest.mark.slow
def test_tileiras_accepts_every_kernel_of_the_language_tests(tmp_path):
    tileiras = nvidia_tool("tileiras")
    dumps = {"ANYTILE_DUMP_DIR": str(tmp_path)}
    chosen = "Tiles.*/check:Arrays.*/check:Control.*/check-*Random*:*Lacks*"
    run("anytile_tests", f"--gtest_filter={chosen}", **dumps)
    run("example_tiles", ANYTILE_BACKEND="cpu", **dumps)
    inputs = sorted(tmp_path.glob("*/00-input.txt"))
    assert len(inputs) > 40
    refusals = []
    for text in inputs:
        file = text.with_suffix(".tileirbc")
        assert run_command_line([b"compile", bytes(text), b"--emit", b"bytecode", b"-o", bytes(file)]) == 0
        done = tileiras("--gpu-name=sm_100", file, "-o", tmp_path / "out")
        if done.returncode != 0:
            refusals.append(f"{text}: {done.stderr}")
    assert not refusals, "\n".join(refusals)


@pytest.mark.parametrize(
    ("backend", "seed"),
    [("standalone", 1001084), ("standalone", 1002069), ("standalone", 1004068), ("cuda", 1003070)],
)
def test_fp8_kernels_that_ptxas_once_miscompiled_with_cuda(gpu, backend, seed):
    if backend == "standalone" and pytest.importorskip("torch").cuda.get_device_capability() != (9, 0):
        pytest.skip("it needs a Hopper GPU")
    run("anytile_fuzz", backend, str(seed), "1")
