"""A pytest plugin that runs some large cases of a suite, and stores their launches for the benchmarks."""

import collections
import math
import os
import pickle
import random
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cuda.tile as ct
import pytest
import torch
from cuda.tile.tune import _tune
from recorded_launch import RecordedLaunch

CASES_OF_A_TEST = 2
CONFIGURATIONS = 8
# Their references take minutes, or more memory than several workers have.
TOO_LARGE = re.compile("32768|65536|16384|31072|10820")

# Of the test that is running, by kernel: its first launch, and each configuration that its tuner tried.
_first: dict[str, RecordedLaunch] = {}
_tried: dict[str, dict[Any, RecordedLaunch]] = collections.defaultdict(dict)
_ever_tuned: set[str] = set()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--launches", type=Path, required=True, help="the folder to store them in")


def pytest_configure(config: pytest.Config) -> None:
    config.getoption("--launches").mkdir(parents=True, exist_ok=True)
    launch, search = ct.launch, ct.tune.exhaustive_search

    def record(grid: Any, kernel: Any, args: Any) -> RecordedLaunch:
        return RecordedLaunch.of(os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0], grid, kernel, args)

    def record_and_launch(stream: Any, grid: Any, kernel: Any, args: Any, **options: Any) -> None:
        if kernel._pyfunc.__name__ not in _first:
            _first[kernel._pyfunc.__name__] = record(grid, kernel, args)
        launch(stream, grid, kernel, args, **options)

    def record_as_tried(_stream: Any, grid: Any, kernel: Any, args: Any, *_: Any) -> float:
        tried = _tried[kernel._pyfunc.__name__]
        if kernel not in tried:
            tried[kernel] = record(grid, kernel, args)
        return 1.0

    def search_a_sample(space: Any, *args: Any, **options: Any) -> Any:
        space = list(space)
        sample = random.Random(0).sample(space, min(len(space), CONFIGURATIONS))
        return search(sample, *args, **options | {"single_run_timeout_sec": None})

    ct.launch, ct.tune.exhaustive_search, _tune._benchmark = (
        record_and_launch,
        search_a_sample,
        record_as_tried,
    )


def _is_for_cutile(item: pytest.Item) -> bool:
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return {parameters.get("backend"), parameters.get("framework")} <= {"cutile", None}


def _size(item: pytest.Item) -> int:
    return math.prod(int(number) or 1 for number in re.findall(r"(?<![a-z.\d])\d+(?![a-z.\d])", item.name))


def _run_once(function: Callable[[], Any], mode: str = "auto", **_: Any) -> dict[str, Any]:
    results = function()
    result = results[0] if isinstance(results, tuple) else results
    if mode != "forward" and getattr(result, "requires_grad", False):
        result.backward(torch.ones_like(result))
    return {}


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A sample of the largest third of each test's cases. In a file with tests of speed, only those."""
    tests = collections.defaultdict(list)
    for item in filter(_is_for_cutile, items):
        if not TOO_LARGE.search(item.name):
            tests[item.nodeid.partition("[")[0]].append(item)
    timed_files = {test.partition("::")[0] for test in tests if "test_perf" in test}
    items.clear()
    for test, cases in tests.items():
        if "test_perf" in test or test.partition("::")[0] not in timed_files:
            largest = sorted(cases, key=_size, reverse=True)[: len(cases) // 3 or 1]
            items += random.Random(test).sample(largest, min(len(largest), CASES_OF_A_TEST))
    random.Random(0).shuffle(items)
    if "tests.common" in sys.modules:  # TileGym's own timing.
        vars(sys.modules["tests.common"])["benchmark"] = _run_once


@pytest.fixture(autouse=True)
def store_launches(request: pytest.FixtureRequest) -> Iterator[None]:
    yield
    # A tuner that remembers its choice launches it with no search, and that would favour one compiler.
    _ever_tuned.update(_tried)
    launches = [launch for name, launch in _first.items() if name not in _ever_tuned]
    launches += [launch for tried in _tried.values() for launch in tried.values()]
    folder = request.config.getoption("--launches")
    (folder / f"{hash(request.node.nodeid):x}.pickle").write_bytes(pickle.dumps(launches))
    _first.clear()
    _tried.clear()
    torch.cuda.empty_cache()
