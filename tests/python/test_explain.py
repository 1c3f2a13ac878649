"""anytile.explain and `anytile explain`."""

import inspect
import re
import xml.etree.ElementTree as ET
from html.parser import HTMLParser

import cuda.tile as ct
import numpy as np
import pytest

import anytile
import kernels
from conftest import nvidia_tool
from views import BF16, F16, F32, Placed


def zeros(shape, dtype=F32, kind="dense"):
    return Placed(np.zeros(shape, dtype), kind).view


def explain(kernel, grid, *args, **options):
    return re.sub(" +", " ", anytile.explain(None, grid, kernel, args, **options).text)


def under(text, source):
    """What is said of the line that holds `source`."""
    return re.search(rf"\| .*{re.escape(source)}.*\n((?: \D.*\n| \d+ x.*\n)*)", text)[1]


@pytest.fixture
def no_compilers(monkeypatch):
    """All but machine code is explained without them, and far sooner."""
    for name in ("NVRTC", "CC", "HIP_COMPILER"):
        monkeypatch.setenv(f"ANYTILE_{name}", "/none")


def test_an_add_has_its_widths_masks_owners_and_machine_code():
    text = explain(kernels.vector_add, (5,), *(zeros(4608) for _ in range(3)), 1024, target="sm_80")
    line = under(text, "ct.store(c")
    assert line.count("load f32[1024]: 2 x ld.global, 16 bytes, 10% masked off") == 2
    assert "store f32[1024]: 2 x st.global, 16 bytes, 10% masked off" in line
    assert "8 add.rn.f32" in line
    assert "Warps 4 of 32 lanes" in text
    assert "Spills none" in text
    assert "16 CTAs on a multiprocessor, with 64 of its 64 warps" in text
    assert "Traffic 55.3 kB loaded and stored" in text
    assert "No fast path was skipped" in text
    assert "Threads; a cell is 1x4 elements, in lines of 64; the first 8x16 of 16x16 cells\n 0 1 2 3" in text


def test_registers_and_spills_are_those_of_the_cubin(command, ir_file, tmp_path):
    args = zeros((2, 64)), zeros((2, 64)), 1, 65536
    text = explain(kernels.softmax, (2,), *args, target="sm_86")
    registers, spilled = re.search(r"Registers (\d+).*\n Spills ([\d.]+ \w+) of local", text).groups()
    assert "do not all fit in registers" in text
    file = ir_file(kernels.softmax, *args)
    command("compile", file, "--target", "sm_86", "--emit", "binary", "-o", tmp_path / "k.cubin")
    usage = re.search(
        r"REG:(\d+) STACK:(\d+)", nvidia_tool("cuobjdump")("-res-usage", tmp_path / "k.cubin").stdout
    )
    stack = int(usage[2])
    assert (registers, spilled) == (usage[1], f"{stack} bytes" if stack < 1024 else f"{stack / 1024:.4g} KiB")


@pytest.mark.parametrize(
    ("target", "load", "mma"),
    [
        ("sm_90a", "cp.async.bulk.tensor (TMA) multicast to both CTAs, 8 KiB", "4 x wgmma.m64n128k16"),
        ("sm_80", "8 x cp.async, 16 bytes, no bank conflicts", "x ldmatrix.x4, 16 bytes, no bank conflicts"),
        ("sm_75", "8 x ld.global, 16 bytes", "256 x mma.sync"),
        ("gfx942", "x global_load, 16 bytes", "x mfma_f32"),
        ("gfx1100", "x global_load, 16 bytes", "x wmma_f32"),
        ("opencl", "x global load, 16 bytes", "4096 x multiply-add"),
        ("x86-64-v3", "read where it lies, runs of 128 bytes", "vfmadd231ps on operands packed as f32"),
    ],
)
def test_a_matmul_names_each_targets_instructions(no_compilers, target, load, mma):
    a, b, c = zeros((384, 512), F16), zeros((512, 256), F16), zeros((384, 256), F16)
    text = explain(kernels.matmul, (3, 2), a, b, c, 128, 128, 64, target=target)
    assert load in under(text, "left = ct.load")
    assert mma in under(text, "ct.mma")
    assert f"Arithmetic {2 * 384 * 256 * 512 / 1e6:.3g} MOP in f16 MMAs" in text
    assert f"of which {(a.nbytes + b.nbytes + c.nbytes) / 1e3:.3g} kB must reach memory" in text
    assert ("Machine code unknown" in text) == (target != "opencl")


def test_the_assembly_of_other_targets_is_read_too():
    args = (kernels.vector_add, (1,), zeros(1024), zeros(1024), zeros(1024), 1024)
    assert re.search(r"assembly: .*add", under(explain(*args, target="cpu"), "ct.store(c"))
    amd = explain(*args, target="gfx90a")
    if "needs hiprtc or clang" not in amd:
        assert re.search(r"Registers [1-9].*\n Spills none\n Occupancy 16 workgroups on a compute unit", amd)
        assert "assembly:" in under(amd, "ct.store(c")


@pytest.mark.parametrize(
    ("kind", "target", "note", "cure"),
    [
        (
            "misaligned",
            "sm_80",
            "4 bytes at a time, not 16, because its runs are not known to start",
            "pass an",
        ),
        (
            "strided",
            "gfx90a",
            "4 bytes at a time, not 16, because no axis of its tile",
            "pass an array with a",
        ),
        (
            "strided",
            "x86-64",
            "moves one element at a time, because no axis",
            "pass an array with a stride of 1",
        ),
    ],
)
def test_a_narrow_access_says_why_and_what_to_change(no_compilers, kind, target, note, cure):
    arrays = (zeros(2048, F32, kind) for _ in range(3))
    text = explain(kernels.vector_add, (2,), *arrays, 1024, target=target)
    assert re.search(rf"kernels.py:\d+: the load f32\[1024\] .*{note}.*\n To change that, {cure}", text)


def test_skipped_paths_hints_and_idle_lanes_are_named(no_compilers):
    kernel = kernels.matmul.replace_hints(occupancy=3)
    arrays = zeros((64, 64), BF16, "misaligned"), zeros((64, 64), BF16), zeros((64, 64), BF16)
    text = explain(kernel, (1, 1), *arrays, 128, 64, 64, target="sm_90a")
    assert re.search(
        r"not started ahead, because .* its array is not aligned.*\n To change that, pass an array", text
    )
    assert re.search(r"hint occupancy=3 is not followed, because .*\n To change that, pin `warps`", text)
    assert "has 50% masked off, because its tiles reach past the array" in text
    small = explain(kernels.vector_add, (1,), zeros(8), zeros(8), zeros(8), 8, target="sm_80")
    assert "24 of 32 threads are idle" in small


def test_work_follows_masks_and_loops_that_differ_by_block(no_compilers):
    gathered = explain(
        kernels.vector_add_gather, (4,), *(zeros(3072) for _ in range(3)), 1024, target="opencl"
    )
    assert "gather f32[1024]: 2 x global load, 16 bytes, 25% masked off" in gathered
    arrays = (zeros((2, 8192, 64), F16) for _ in range(4))
    causal = explain(kernels.attention, (128, 2), *arrays, 64, True, 64, 64, target="sm_80")
    products = 2 * 2 * sum(range(1, 129))
    assert float(re.search(r"Arithmetic (\S+) GOP", causal)[1]) == pytest.approx(
        products * 2 * 64**3 / 1e9, 0.01
    )


@ct.kernel
def repeat_as_told(counts, x):
    tile = ct.load(x, (0,), (64,))
    for _ in range(ct.load(counts, (0,), ())):
        tile = tile * tile  # <script>alert("&")</script>
    ct.store(x, (0,), tile)


def test_a_loop_that_memory_decides_follows_the_array_and_is_called_a_guess(no_compilers):
    text = explain(repeat_as_told, (1,), np.full(1, 5, np.int32), zeros(64), target="sm_80")
    assert "320 OP in f32 element-wise operations; a guess" in text


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_a_page_stands_alone_and_keeps_source_as_text():
    html = anytile.explain(None, (1,), repeat_as_told, (np.ones(1, np.int32), zeros(64)), target="sm_80").html
    page = Page(html)
    assert inspect.getsource(repeat_as_told._pyfunc).splitlines()[4].strip() in page.text
    assert not page.tags & {"script", "link", "img"}
    assert not page.attributes & {"src", "href"}
    threads = ET.fromstring(re.findall("<svg.*?</svg>", html, re.S)[-1])
    assert [cell.text for cell in threads.iter("text") if "fill" not in cell.attrib] == list(
        map(str, range(32))
    )


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_a_run_is_placed_on_the_roofline_and_counts_once(backend):
    x, y = np.ones(1 << 16, F32), np.ones(1 << 16, F32)
    explanation = anytile.explain(None, (64,), kernels.vector_add, (x, y, x, 1024), run=True, backend=backend)
    assert (x == 2).all()
    assert re.search(
        r"Intensity +0.0833 operations a byte.*\n +Place +\d+% of the roof of memory", explanation.text
    )
    assert 'aria-label="Roofline"' in explanation.html


def test_what_cannot_be_explained_is_refused():
    args = (kernels.vector_add, (1,), zeros(8), zeros(8), zeros(8), 8)
    for options, message in [
        ({"target": "sm_1"}, "unknown target 'sm_1'"),
        ({"backend": "check"}, "name a target"),
        ({"target": "sm_80", "run": True}, "leave out the target, or the run"),
    ]:
        with pytest.raises(anytile.Error, match=message):
            explain(*args, **options)
    with pytest.raises(anytile.Error, match="moves no bytes"):
        explain(kernels.vector_add, (0,), *args[2:], run=True)


def test_the_command_takes_kernels_and_saved_launches(no_compilers, command, ir_file, tmp_path):
    args = (zeros(1536), zeros(1536), zeros(1536), 1024)
    file, launch, page = ir_file(kernels.vector_add, *args), tmp_path / "a é.launch", tmp_path / "a é.html"
    text = command("explain", file, "--target", "sm_90a", "x86-64").stdout
    assert re.findall("^vector_add for (.*)", text, re.M) == ["sm_90a", "x86-64"]
    assert "masked at the array's edges" in text
    anytile.save_launch(None, (2,), kernels.vector_add, args, launch)
    command("explain", launch, "--target", "gfx942", "-o", page)
    assert "25% masked off" in Page(page.read_text()).text
    assert "no kernel named" in command("explain", launch, "--run", "cpu", "--kernel", "k", status=1).stderr
    assert "with its arguments" in command("explain", file, "--run", "cpu", status=1).stderr
    assert "is the input" in command("explain", file, "--target", "cpu", "-o", file, status=1).stderr


@ct.kernel
def squared_in_place(x, size: ct.Constant[int]):
    v = ct.load(x, (ct.bid(0),), (size,))
    ct.store(x, (ct.bid(0),), (((v * v + v) * v + v) * v + v) * v + v)


@ct.kernel
def sines(x, size: ct.Constant[int]):
    ct.store(x, (ct.bid(0),), ct.sin(ct.load(x, (ct.bid(0),), (size,))))


@pytest.mark.parametrize(
    ("kernel", "dtype", "size", "cause"),
    [
        (squared_in_place, F16, 1024, "arithmetic in 16 or 8 bits"),
        (squared_in_place, F32, 2, "the bounds of small tiles"),
        (sines, np.float64, 1024, "calls of the C library"),
        (squared_in_place, F32, 1024, None),
    ],
)
def test_what_keeps_a_cpu_kernel_from_the_roofline(kernel, dtype, size, cause, no_compilers):
    text = explain(kernel, (4096 // size,), zeros(4096, dtype), size, target="cpu")
    assert re.findall("held back by (.*), because", text) == [cause] * bool(cause)
