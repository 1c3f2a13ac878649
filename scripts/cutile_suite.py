"""A pytest plugin that scores NVIDIA's cuTile tests, counting only those that get a kernel to anytile.

docs/compatibility.md gives the command. The tests are not part of this project.
"""

import collections
import random
from collections.abc import Iterator
from typing import Any

import cuda.tile  # noqa: F401  (before the adapter, which importing it loads)
import pytest

import anytile
from anytile import _cutile

# These launch in a subprocess.
_ALWAYS_COUNTED = ("test_print.py", "test_assert.py")


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--sample", type=int, help="run at most this many parameter sets of each test function")


def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    if limit := config.getoption("sample"):
        by_function = collections.defaultdict(list)
        for item in items:
            by_function[item.nodeid.partition("[")[0]].append(item)
        items[:] = [
            item for name, group in by_function.items() for item in random.Random(name).sample(group, min(limit, len(group)))
        ]


@pytest.fixture(autouse=True)
def _note_launches(request: Any, monkeypatch: Any) -> Iterator[None]:
    properties = request.node.user_properties

    def launch(*arguments: Any) -> None:
        try:
            anytile.launch(*arguments)
        except anytile.Error:
            properties.append(("launched", True))
            raise
        properties.append(("launched", True))

    monkeypatch.setattr(_cutile, "launch", launch)
    if request.node.path.name in _ALWAYS_COUNTED:
        properties.append(("launched", True))
    yield


def pytest_terminal_summary(terminalreporter: Any) -> None:
    counted = {
        outcome: [report for report in terminalreporter.stats.get(outcome, []) if report.user_properties]
        for outcome in ("passed", "failed")
    }
    for report in counted["failed"]:
        reason = getattr(report.longrepr, "reprcrash", None)
        terminalreporter.line(f"LAUNCHED AND FAILED {report.nodeid} - {reason.message.splitlines()[0] if reason else ''}")
    passed, total = len(counted["passed"]), sum(map(len, counted.values()))
    terminalreporter.line(f"Of {total} tests that launch a kernel, {passed} pass: {passed / max(total, 1):.2%}")
