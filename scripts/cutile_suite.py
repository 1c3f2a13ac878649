"""A pytest plugin that scores NVIDIA's cuTile tests, counting only those that get a kernel to anytile.

docs/compatibility.md gives the command. The tests are not part of this project.
"""

import collections
import random
from typing import Any

import cuda.tile  # noqa: F401  (before the adapter, which importing it loads)
import pytest

from anytile import _cutile

# These launch in a subprocess.
_ALWAYS_COUNTED = ("test_print.py", "test_assert.py")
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
    def noting(function: Any) -> Any:
        def call(*arguments: Any) -> Any:
            result = function(*arguments)
            request.node.user_properties.append(("launched", True))
            return result

        return call

    for name in ("launch", "export_bytecode"):
        monkeypatch.setattr(_cutile, name, noting(getattr(_cutile, name)))
    if request.node.path.name in _ALWAYS_COUNTED:
        request.node.user_properties.append(("launched", True))
    if request.node.name.startswith(_NEVER_ENDS):
        request.node.user_properties.append(("launched", True))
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
