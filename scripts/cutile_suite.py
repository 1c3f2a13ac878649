"""A pytest plugin that scores NVIDIA's cuTile tests, counting only those that get a kernel to anytile.

docs/compatibility.md and docs/tileiras.md give the commands. The tests are not part of this project.
"""

import collections
import random
import sys
from typing import Any

import cuda.tile as ct
import pytest
from cuda.tile import _compile

# Under `python -m anytile`, importing cuda.tile loads this. Otherwise anytile is the tileiras on PATH.
_ADAPTER = sys.modules.get("anytile._cutile")
# These launch in a subprocess, or through JAX.
_ALWAYS_COUNTED = ("test_print.py", "test_assert.py", "test_jax.py")
_NEVER_ENDS = "test_ipc_tune_handles_launch_timeout"


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--sample", type=int, help="run at most this many parameter sets of each test function")


def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    if limit := config.getoption("sample"):
        by_function = collections.defaultdict(list)
        for item in items:
            by_function[item.nodeid.partition("[")[0]].append(item)
        items[:] = [
            item
            for name, group in by_function.items()
            for item in random.Random(name).sample(group, min(limit, len(group)))
        ]


@pytest.fixture(autouse=True)
def _note_launches(request: Any, monkeypatch: Any) -> None:
    def count() -> None:
        request.node.user_properties.append(("launched", True))

    def count_calls(module: Any, name: str, even_if_they_fail: bool = False) -> None:
        function = getattr(module, name)

        def call(*arguments: Any, **options: Any) -> Any:
            if even_if_they_fail:
                count()
            result = function(*arguments, **options)
            count()
            return result

        monkeypatch.setattr(module, name, call)

    if _ADAPTER:
        count_calls(_ADAPTER, "launch")
        count_calls(_ADAPTER, "export_bytecode")
    else:
        count_calls(ct, "launch")
        count_calls(_compile, "compile_cubin", even_if_they_fail=True)
    if request.node.path.name in _ALWAYS_COUNTED:
        count()
    if _ADAPTER and request.node.name.startswith(_NEVER_ENDS):
        count()
        pytest.fail("its kernel never ends, and anytile cannot stop one")


def pytest_terminal_summary(terminalreporter: Any) -> None:
    counted = {
        outcome: [report for report in terminalreporter.stats.get(outcome, []) if report.user_properties]
        for outcome in ("passed", "failed", "error")
    }
    for report in counted["failed"] + counted["error"]:
        reason = getattr(report.longrepr, "reprcrash", None)
        terminalreporter.line(
            f"LAUNCHED AND FAILED {report.nodeid} - {reason.message.splitlines()[0] if reason else ''}"
        )
    passed, total = len(counted["passed"]), sum(map(len, counted.values()))
    terminalreporter.line(
        f"Of {total} tests that launch a kernel, {passed} pass: {passed / max(total, 1):.2%}"
    )
