"""Listing, suppressing and showing; chosen blocks; settings; and the pytest option."""

import linecache
import os
import signal
import subprocess
import sys

import cuda.tile as ct
import numpy as np
import pytest

import anytile
import kernels
from findings import check, line_of
from views import F32, assert_equal


@ct.kernel
def three_faults(x, y):
    first = ct.gather(x, 4, check_bounds=False)
    second = ct.gather(x, 5, check_bounds=False)  # anytile: ignore
    third = ct.gather(x, 6, check_bounds=False)  # anytile: ignore[race, padding]
    ct.scatter(y, 0, first + second + third)


def listed(**options):
    report = anytile.check(None, (3,), three_faults, (np.ones(4, F32), np.ones(1, F32)), **options)
    first = line_of(three_faults, "first =")
    return [(finding.kind, finding.line - first, finding.count) for finding in report.findings], report


def test_all_findings_are_listed_once_each():
    findings, report = listed()
    assert findings == [("outside", 0, 3), ("outside", 2, 3), ("race", 3, 2)]
    assert not report
    assert str(report).endswith("this happened 2 times\n\n3 findings in 3 blocks; 1 suppressed")


def test_ignoring_a_line_or_a_kind():
    line = line_of(three_faults, "third =")
    assert listed(ignore=["race", f"test_check_reports.py:{line}"])[0] == [("outside", 0, 3)]
    assert len(listed(ignore=f"reports.py:{line}")[0]) == 3


@pytest.mark.parametrize(
    "option",
    [{"ignore": "races"}, {"show": "kernels.py"}, {"blocks": "middle"}, {"blocks": -1}, {"blocks": []}],
    ids=str,
)
def test_misspelt_options_are_refused(option):
    with pytest.raises(anytile.Error, match=r"give|name some"):
        listed(**option)


def test_settings_from_the_environment(monkeypatch, capfd):
    args = np.ones(4, F32), np.ones(1, F32)
    monkeypatch.setenv("ANYTILE_CHECK", 'all ignore=outside "ignore=my folder/a.py:3"')
    with pytest.raises(anytile.CheckError, match="1 finding in 3 blocks; 3 suppressed"):
        check((3,), three_faults.replace_hints(), *args)
    monkeypatch.setenv("ANYTILE_CHECK", "ignore=outside blocks=last")
    check((3,), three_faults.replace_hints(), *args)
    assert "unchecked in kernel 'three_faults': 2 of the 3 blocks" in capfd.readouterr().err
    monkeypatch.setenv("ANYTILE_CHECK", "nans")
    with pytest.raises(anytile.Error, match="in ANYTILE_CHECK, 'nans' is not an option"):
        check((3,), three_faults.replace_hints(), *args)


@ct.kernel
def mark(x):
    ct.scatter(x, (ct.bid(0), ct.bid(1), ct.bid(2)), 1)


@pytest.mark.parametrize("grid", [(1, 1, 1), (5, 1, 1), (1, 4, 1), (4, 5, 1), (1, 4, 3), (3, 4, 5)], ids=str)
def test_edge_blocks(grid):
    x, expected = np.zeros(grid, np.int32), np.ones(grid, np.int32)
    expected[tuple(slice(1, -1) if extent > 1 else slice(None) for extent in grid)] = grid == (1, 1, 1)
    report = anytile.check(None, grid, mark, (x,), blocks="edges")
    assert_equal(x, expected)
    assert (report.checked_blocks, report.blocks) == (expected.sum(), x.size)


def test_chosen_blocks_of_a_vast_grid_say_what_is_left():
    x = np.zeros((4, 3, 1), np.int32)
    report = anytile.check(
        None, (2**20, 2**10), mark, (x,), blocks=["first", "last", 2, (3, 1)], unwritten=True
    )
    assert np.argwhere(x).tolist() == [[0, 0, 0], [2, 0, 0], [3, 1, 0]]
    assert str(report).splitlines() == [
        f"No findings in 4 of {2**30} blocks",
        f"Unchecked in kernel 'mark': {2**30 - 4} of the {2**30} blocks of grid (1048576, 1024, 1), "
        "and any race with them; they did not run, so the outputs are incomplete",
        "Unchecked in kernel 'mark': which elements are never written, since that takes every block",
    ]


def test_showing_the_tiles_of_lines():
    @ct.kernel
    def kernel(x, y):
        for i in range(2):
            tile = ct.load(x, (ct.bid(0), i), (2, 2)) * 10
            ct.store(y, (ct.bid(0), i), tile / 4)

    x, line = np.arange(12, dtype=F32).reshape(4, 3), line_of(kernel, "tile =")
    report = anytile.check(None, (2,), kernel, (x, x.copy()), blocks=1, show=[f"{__file__}:{line}", "a.py:1"])
    text = f"{line:7} | tile = ct.load(x, (ct.bid(0), i), (2, 2)) * 10"
    assert report.shown.split("\n\n") == [
        f"{__file__}:{line}: f32[2,2] in block (1, 0, 0), iteration 0\n{text}\n"
        "  [[ 60,  70],\n   [ 90, 100]]",
        f"{__file__}:{line}: f32[2,2] in block (1, 0, 0), iteration 1\n{text}\n"
        "  [[ 80,   ?],\n   [110,   ?]]",
        "",
    ]
    assert "a.py:1, which made no tile to show" in report.unchecked[-1]
    assert "[[  0, 2.5]," in anytile.check(None, (2,), kernel, (x, x), show=f"{__file__}:{line + 1}").shown


def test_a_factor_is_not_shown_as_if_it_were_the_product():
    @ct.kernel
    def kernel(x):
        scaled = ct.load(x, (0,), (2,)) * 10
        ct.store(x, (0,), scaled + 1)

    line = line_of(kernel, "scaled =")
    report = anytile.check(None, (1,), kernel, (np.ones(2, F32),), show=f"{__file__}:{line}")
    assert f"fused into the sum at {__file__}:{line + 1}" in report.shown


def test_source_that_is_in_no_file_is_quoted(monkeypatch):
    name, text = "<cell é>", "@ct.kernel\ndef kernel(x):\n    ct.store(x, (1,), ct.ones((4,), ct.float32))\n"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
    scope = {"ct": ct, "__name__": __name__}
    exec(compile(text, name, "exec"), scope)
    with pytest.raises(anytile.CheckError, match=r"<cell é>:3: store outside.*\n      3 \| ct.store\(x, "):
        check((1,), scope["kernel"], np.ones(4, F32))


def test_a_signal_stops_a_long_check():
    @ct.kernel
    def kernel(x):
        for i in range(2**31 - 1):
            ct.scatter(x, 0, i)

    check((0,), kernel, x := np.zeros(1, np.int32))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            check((1,), kernel, x)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert x[0] < 2**31 - 2


def test_pytest_option(tmp_path):
    (tmp_path / "test_project.py").write_text(
        "import cuda.tile as ct, numpy as np, pytest, kernels\n"
        "@pytest.mark.parametrize('blocks', [1, 2, 3])\n"
        "def test_add(blocks):\n"
        "    x = np.ones(8, np.float32)\n"
        "    ct.launch(0, (blocks,), kernels.vector_add, (x, x, x.copy(), 4))\n"
    )

    def run(option):
        command = [sys.executable, "-m", "pytest", "-q", option, "test_project.py"]
        environment = os.environ | {"PYTHONPATH": os.path.dirname(kernels.__file__)}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout

    output = run("--anytile-check")
    assert "1 failed, 2 passed" in output
    assert "load outside array 'a'" in output
    assert "anytile: launches checked: 3" in output
    output = run("--anytile-check-with=compare blocks=first")
    assert "3 passed" in output
    assert "anytile: unchecked in kernel 'vector_add': 2 of the 3 blocks" in output
