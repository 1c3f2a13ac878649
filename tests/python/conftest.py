import functools
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import anytile

ROOT = Path(__file__).parents[2]
ROCM = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
BACKENDS = ["check", "cpu", "opencl", "cuda", "hip"]
# Optimising emulated warps would take PoCL most of the suite's time.
os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")


@pytest.fixture(scope="session", autouse=True)
def _private_settings(tmp_path_factory, pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.getbasetemp()
        # The workers of one run share their kernels.
        patch.setenv(
            "ANYTILE_CACHE_DIR",
            str((folder.parent if hasattr(pytestconfig, "workerinput") else folder) / "cache"),
        )
        patch.delenv("ANYTILE_BACKEND", raising=False)
        yield


@functools.cache
def _devices():
    return anytile.devices()


def require(backend):
    device = next(device for device in _devices() if device.backend == backend)
    if device.usable:
        return
    if os.environ.get("CI") and backend not in ("cuda", "hip"):
        pytest.fail(f"CI must run the {backend} backend: {device.description}")
    pytest.skip(device.description)


def run_python(script, **environment):
    path = {"PYTHONPATH": os.pathsep.join([str(ROOT / "examples"), *sys.path])}
    command = [sys.executable, "-c", "import os, numpy as np, anytile, kernels\n" + textwrap.dedent(script)]
    return subprocess.run(
        command, env=os.environ | path | environment, check=True, capture_output=True, text=True, timeout=120
    ).stdout


def wheel_nvrtc():
    """NVIDIA's wheels share one package, whose parts may be in several environments."""
    paths = (Path(folder, "lib/libnvrtc.so.13") for folder in pytest.importorskip("nvidia.cu13").__path__)
    return next((str(path) for path in paths if path.exists()), None) or pytest.skip("NVRTC is missing")


def nvidia_tool(name):
    """Runs one of NVIDIA's programs, from where CI installs it or from PATH."""
    search = f"{ROOT / 'build/tools/nvidia/cu13/bin'}{os.pathsep}{os.environ['PATH']}"
    if not shutil.which(name, path=search):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{name} is not in PATH; nvidia-cuda-{name} has it"
        )
    # Without CUDA_HOME, which would give it another toolkit's libraries.
    return lambda *words: subprocess.run([name, *words], capture_output=True, text=True, env={"PATH": search})


def installed(name, *, in_ci):
    path = shutil.which(name) or next(map(str, ROCM.glob(f"lib/{name}")), None)
    if not path:
        (pytest.fail if in_ci and os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


@pytest.fixture
def clang(monkeypatch):
    monkeypatch.setenv("ANYTILE_HIP_COMPILER", installed("clang-19", in_ci=True))


@pytest.fixture(params=BACKENDS)
def backend(request):
    require(request.param)
    return request.param


@pytest.fixture(params=BACKENDS[1:])
def compiling_backend(request):
    require(request.param)
    return request.param


@pytest.fixture
def launch(backend):
    return lambda grid, kernel, *args: anytile.launch(None, grid, kernel, args, backend=backend)


@pytest.fixture
def gpu():
    require("cuda")


@pytest.fixture
def opencl():
    require("opencl")


@pytest.fixture
def command():
    """Runs the anytile command, and checks its exit status."""

    def run(*words, status=0):
        done = subprocess.run(
            [sys.executable, "-m", "anytile", *map(str, words)], capture_output=True, text=True, timeout=120
        )
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def tileiras():
    """The path of the stand-in for NVIDIA's."""
    folder = subprocess.check_output([sys.executable, "-m", "anytile", "--tileiras-path"], text=True)
    return Path(folder.strip(), "tileiras")


@pytest.fixture
def ir_file(tmp_path, monkeypatch):
    """Writes the IR of a kernel, specialised for some arguments, to a file."""

    def write(kernel, *args):
        with monkeypatch.context() as patch:
            patch.setenv("ANYTILE_DUMP_DIR", str(tmp_path / "dumps"))
            anytile.launch(None, (0,), kernel.replace_hints(), args, backend="check")
        return max((tmp_path / "dumps").glob("*/00-input.txt"))

    return write
