"""print and assert."""

import cuda.tile as ct
import numpy as np
import pytest

import anytile
from anytile import _cutile
from views import BF16, F32


def test_print_shows_tiles_and_keeps_text_as_text(launch, capfd):
    @ct.kernel
    def kernel(x):
        tile = ct.load(x, (ct.bid(0), 0), (2, 2))
        print(f'"é\\ 100%n" {ct.bid(0)}: {tile:5.1f}')
        ct.printf("%d %llx\n", tile.astype(ct.int8).reshape((4,)) - 3, ct.int64(2**40))

    launch((2,), kernel, np.arange(8).astype(BF16).reshape(4, 2))
    assert sorted(capfd.readouterr().out.splitlines()) == [
        '"é\\ 100%n" 0: [[  0.0,   1.0], [  2.0,   3.0]]',
        '"é\\ 100%n" 1: [[  4.0,   5.0], [  6.0,   7.0]]',
        "[-3, -2, -1, 0] 10000000000",
        "[1, 2, 3, 4] 10000000000",
    ]


def test_a_block_prints_in_order(launch, capfd):
    @ct.kernel
    def kernel(count):
        for i in range(count):
            print(i, end=" ")

    launch((1,), kernel, 5)
    assert capfd.readouterr().out == "0 1 2 3 4 "


def test_too_much_output_is_cut_and_says_so(capfd):
    @ct.kernel
    def kernel():
        print(ct.zeros((2**20,), ct.int8))

    anytile.launch(None, (5,), kernel, (), backend="cpu")
    lines = capfd.readouterr().out.splitlines()
    assert len(lines) == 4
    assert "the rest is left out" in lines[-1]


def test_failed_assertion_stops_its_block_and_names_the_first(launch):
    @ct.kernel
    def kernel(x, y):
        index = (ct.bid(0), ct.bid(1))
        tile = ct.load(x, index, (4, 64))
        ct.assert_(tile >= 0, "negative")  # noqa: PT009
        ct.store(y, index, tile)

    x, y = np.ones((8, 128), F32), np.zeros((8, 128), F32)
    launch((2, 2), kernel, x, y)
    assert (y == 1).all()
    x[6, 9] = x[7, 1] = x[0, 64] = -1
    message = r"(?s)test_messages.py:\d+: assertion failed for element \[2, 9\]: negative.*block \(1, 0, 0\)"
    with pytest.raises(anytile.Error, match=message):
        launch((2, 2), kernel, x, y)
    assert (y == 1).all()


def test_old_bytecode_prints_under_a_lock_in_a_global(launch, capfd, monkeypatch):
    export, old = _cutile.compilation.export_kernel, {"gpu_code": "sm_90", "bytecode_version": "13.1"}
    monkeypatch.setattr(_cutile.compilation, "export_kernel", lambda *a, **given: export(*a, **given | old))

    @ct.kernel
    def kernel(arrays):
        print(ct.load(arrays[ct.bid(0)], (0,), ()))

    launch((2,), kernel, [np.int32([4]), np.int32([6])])
    assert sorted(capfd.readouterr().out.split()) == ["4", "6"]
