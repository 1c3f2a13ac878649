"""The hip backend's compilers and runtime. Only the last test needs an AMD GPU."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import anytile
import kernels
from conftest import ROCM, ROOT, installed, require

TARGETS = ["gfx90a", "gfx942", "gfx1100"]
ROWS = np.zeros((2, 64), np.float32)


def softmax():
    return anytile.specialise(kernels.softmax, (ROWS, ROWS.copy(), 1, 64))


@pytest.mark.parametrize("compiler", ["clang-19", "libhiprtc.so"])
def test_bundles_get_code_objects_with_their_maths_linked(compiler, monkeypatch, tmp_path, command):
    monkeypatch.setenv("ANYTILE_HIP_COMPILER", installed(compiler, in_ci=compiler == "clang-19"))
    monkeypatch.setenv("ANYTILE_CACHE_DIR", "")
    softmax().compile(TARGETS).save(tmp_path / "é")
    assert re.findall(r"machine code for (\w+)", command("inspect", tmp_path / "é").stdout) == TARGETS
    stored = (tmp_path / "é").read_bytes()
    assert all(f"amdgcn-amd-amdhsa--{target}".encode() in stored for target in TARGETS)


def test_assembly_needs_no_maths_library_and_a_binary_names_it(clang, monkeypatch, tmp_path, command):
    monkeypatch.setenv("HIP_DEVICE_LIB_PATH", str(tmp_path))
    softmax().save(tmp_path / "in")
    words = ["compile", tmp_path / "in", "--target", "gfx942", "--emit"]
    assert "s_endpgm" in command(*words, "assembly").stdout
    assert "needs AMD's maths library" in command(*words, "binary", "-o", tmp_path / "out", status=1).stderr


@pytest.mark.parametrize("program", ["/no/such/clang", "/no/such/libhiprtc.so"])
def test_a_missing_compiler_names_the_cure(program, monkeypatch):
    monkeypatch.setenv("ANYTILE_HIP_COMPILER", program)
    with pytest.raises(anytile.Error, match=rf"{program}.*Install ROCm"):
        softmax().compile(["gfx90a"])


def test_a_temporary_folder_that_llvm_cannot_use_is_named(clang, monkeypatch, tmp_path):
    (tmp_path / "100%").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "100%"))
    monkeypatch.setenv("ANYTILE_CACHE_DIR", "")
    with pytest.raises(anytile.Error, match="set TMPDIR to another"):
        softmax().compile(["gfx90a"])


def test_declarations_are_those_of_amds_headers():
    header = ROCM / "include/hip/hip_runtime_api.h"
    if not header.exists():
        pytest.skip(f"{ROCM} has no headers of HIP")
    own = (ROOT / "src/platform/hip/declarations.h").read_text()
    checks = [
        f"std::is_same_v<{name}, {meaning}>" for name, meaning in re.findall(r"using (\w+) = (.*);", own)
    ]
    numbers = dict(re.findall(r"(\w+) = (\d+)", own))
    assert f"hipStreamPerThread ((hipStream_t){numbers.pop('hipStreamPerThread')})" in header.read_text()
    checks += [f"{name} == {value}" for name, value in numbers.items()]
    checks += [f"sizeof({name}) == sizeof(int)" for name in re.findall(r"enum (\w+)", own)]
    source = "#include <hip/hip_runtime_api.h>\n#include <hip/hiprtc.h>\n#include <type_traits>\n"
    for result, name, parameters in re.findall(r"^([\w *]+) (hip\w+)(\([^;]*\));", own, re.M):
        forms = {parameters, parameters.replace("const char**", "const char* const*")}  # Both pass alike.
        source += f"template <typename F> concept has_{name} = requires {{ static_cast<F*>({name}); }};\n"
        checks.append(" || ".join(f"has_{name}<{result}{form}>" for form in forms))
    before, name, after = map(int, re.findall(r"char \w+\[(\d+)\];", own))
    checks.append(f"offsetof(hipDeviceProp_tR0600, gcnArchName) == {before}")
    checks.append(f"sizeof(hipDeviceProp_tR0600) == {before + name + after}")
    assert len(checks) > 80
    source += "".join(f"static_assert({check});\n" for check in checks)
    flags = ["-D__HIP_PLATFORM_AMD__", f"-I{ROCM}/include"]
    done = subprocess.run(
        ["g++", "-xc++", "-std=c++20", "-fsyntax-only", *flags, "-"],
        input=source,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def on_stand_in(*words, **settings):
    installed("clang-19", in_ci=True)
    settings["LD_LIBRARY_PATH"] = str(ROOT / "build/hip_stand_in")
    done = subprocess.run(words, env=os.environ | settings, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.lower()
    return done.stdout


HOST_CLANG = str(ROOT / "tests/runtime/hip/host_clang")


def test_the_cpp_api_on_a_stand_in():
    tests = "Streams.*/hip:Gpu.StreamsHave*/hip:Bundles.CodeKeeps*/hip"
    program = ROOT / "build/anytile_tests"
    assert "6 tests." in on_stand_in(program, f"--gtest_filter={tests}", ANYTILE_HIP_COMPILER=HOST_CLANG)
    assert "1 test." in on_stand_in(program, "--gtest_filter=HipBinaries.*")


def test_the_python_api_on_a_stand_in():
    tests = Path(__file__).with_name("on_hip_stand_in.py")
    on_stand_in(
        sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", tests, ANYTILE_HIP_COMPILER=HOST_CLANG
    )


def test_rocm_pytorch_arrays_and_streams():
    require("hip")
    script = """
        import torch, anytile, kernels
        if not torch.version.hip:
            raise SystemExit(77)
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(1024, device="cuda")
            torch.cuda._sleep(200_000_000)
            x.fill_(2)
            anytile.launch(None, (1,), kernels.vector_add, (x, x, x, 1024))
            assert (x == 4).all()
    """
    pytest.importorskip("torch")
    # In a process where PyTorch is the first to load a HIP runtime.
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=ROOT / "examples")
    if done.returncode == 77:
        pytest.skip("PyTorch is not ROCm's")
    assert done.returncode == 0
