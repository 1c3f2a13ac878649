import functools
import os
import subprocess
import sys

import pytest

import anytile

BACKENDS = ["check", "cpu", "opencl", "cuda"]


@pytest.fixture(scope="session", autouse=True)
def _private_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANYTILE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("ANYTILE_BACKEND", raising=False)
        yield


@functools.cache
def _devices():
    return anytile.devices()


def require(backend):
    device = next(device for device in _devices() if device.backend == backend)
    if device.usable:
        return
    if os.environ.get("CI") and backend != "cuda":
        pytest.fail(f"CI must run the {backend} backend: {device.description}")
    pytest.skip(device.description)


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


@pytest.fixture
def ir_file(tmp_path, monkeypatch):
    """Writes the IR of a kernel, specialised for some arguments, to a file."""

    def write(kernel, *args):
        with monkeypatch.context() as patch:
            patch.setenv("ANYTILE_DUMP_DIR", str(tmp_path / "dumps"))
            anytile.launch(None, (0,), kernel.replace_hints(), args, backend="check")
        return max((tmp_path / "dumps").glob("*/00-input.txt"))

    return write
