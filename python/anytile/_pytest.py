"""The pytest plugin: `pytest --anytile-check` runs a project's kernels under check."""

import os
import re
from collections.abc import Generator
from typing import Any

import pytest

from anytile import _core
from anytile._install import install


def pytest_addoption(parser: Any) -> None:
    group = parser.getgroup("anytile")
    group.addoption(
        "--anytile-check",
        action="store_true",
        help="run cuTile and Triton kernels on anytile's check backend",
    )
    group.addoption(
        "--anytile-check-with",
        metavar="OPTIONS",
        help='the same, with the options of ANYTILE_CHECK, such as "all nan" or "compare blocks=edges"',
    )


def pytest_load_initial_conftests(early_config: Any) -> None:
    """Before any conftest.py, which may ask PyTorch for a GPU."""
    given = early_config.known_args_namespace
    if not given.anytile_check and given.anytile_check_with is None:
        return
    if given.anytile_check_with is not None:
        os.environ["ANYTILE_CHECK"] = given.anytile_check_with
    try:
        if not _core.asks_to_compare(os.environ.get("ANYTILE_CHECK", "")):
            os.environ["ANYTILE_BACKEND"] = "check"
    except _core.Error as error:
        raise pytest.UsageError(str(error)) from error
    install()
    early_config.pluginmanager.register(_Tally())


class _Tally:
    """Says how much was checked, so that a run whose kernels went elsewhere is not taken for a clean one."""

    def __init__(self) -> None:
        self._reported = self._total = 0
        self._unchecked: dict[str, None] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        count = _core.count_checked_launches()
        report.anytile_launches = count - self._reported  # A report also gets here from a worker of xdist.
        self._reported = count

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._total += getattr(report, "anytile_launches", 0)
        self._unchecked |= dict.fromkeys(re.findall("^anytile: unchecked .*", report.capstderr, re.MULTILINE))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for note in self._unchecked:
            terminalreporter.line(note, yellow=True)
        terminalreporter.line(f"anytile: launches checked: {self._total}", yellow=self._total == 0)
