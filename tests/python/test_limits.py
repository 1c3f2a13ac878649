"""Files past each limit are refused by name, by a process that may use 1 GiB."""

import resource
import struct
import subprocess

import pytest

from conftest import ROOT

MIB = 1 << 20
IN_MEMORY = "256 MiB in memory"
# Operations in bytecode, with the types, strings and values that `bytecode` defines.
RETURN, ASSERT, CONSTANT, IOTA, LOOP = b"\x5c\0\0", b"\x05\1\0", b"\x10\2\0", b"\x3a\2", b"\x41\0\0\1\1\0\1"


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def sized(data):
    return varint(len(data)) + data


def table(entries, code):
    size = struct.calcsize(code)
    offsets = [sum(map(len, entries[:i])) for i in range(len(entries))]
    return (
        varint(len(entries)).ljust(size) + struct.pack(f"<{len(entries)}{code}", *offsets) + b"".join(entries)
    )


def bytecode(operations, shape=(1,), text=b"", constant=b"\0"):
    """Version 13.3, with one kernel of one i1 parameter."""
    tile = b"\x0d\0" + varint(len(shape)) + struct.pack(f"<{len(shape)}q", *shape)
    sections = {
        1: table([b"k", text], "I"),
        2: b"\1\0\1\2\0" + sized(operations),
        4: table([sized(constant)], "Q"),
        5: table([b"\0", b"\x10\1\0\0", tile], "I"),
    }
    return (
        b"\x7fTileIR\0\x0d\3\0\0" + b"".join(bytes([n]) + sized(data) for n, data in sections.items()) + b"\0"
    )


def text(operations):
    return b'kernel "k" (%p: i1) {\n' + operations + b"\nreturn\n}"


FILES = {
    "bytecode size": ("at most 64 MiB", lambda: bytecode(RETURN, text=bytes(64 * MIB))),
    "bytecode nesting": ("more than 64 deep", lambda: bytecode(LOOP * 100_000)),
    "bytecode rank": ("more than 16 axes", lambda: bytecode(IOTA + RETURN, [1] * 17)),
    "bytecode tile": ("more than 16777216 elements", lambda: bytecode(CONSTANT + RETURN, [1 << 62] * 16)),
    "bytecode operations": (IN_MEMORY, lambda: bytecode(RETURN * MIB)),
    "bytecode results": (IN_MEMORY, lambda: bytecode(b"\x5c" + sized(bytes(8 * MIB)))),
    "one string, again and again": (IN_MEMORY, lambda: bytecode(ASSERT * 9999, text=bytes(MIB))),
    "one constant, again and again": (
        IN_MEMORY,
        lambda: bytecode(CONSTANT * 9999, [8 * MIB], constant=bytes(MIB)),
    ),
    "text size": ("at most 64 MiB", lambda: text(b" " * 64 * MIB)),
    "text rank": ("more than 16 axes", lambda: text(b"%a: i1[1" + b",1" * 16 + b"] = iota")),
    "text operations": (IN_MEMORY, lambda: text(b"return\n" * MIB)),
    "text operands": (IN_MEMORY, lambda: text(b"return %p" + b",%p" * 8 * MIB)),
}


def inspect(path):
    return subprocess.run(
        [ROOT / "build/anytile", "inspect", path],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1024 * MIB, 1024 * MIB)),
    )


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit(name, tmp_path):
    message, make = FILES[name]
    (tmp_path / "file").write_bytes(make())
    done = inspect(tmp_path / "file")
    (tmp_path / "file").unlink()
    assert done.returncode == 1
    assert message in done.stderr


def test_a_file_with_no_end():
    assert "more than 256 MiB" in inspect("/dev/zero").stderr


def test_a_large_kernel_is_within_the_limits(tmp_path):
    (tmp_path / "file").write_bytes(bytecode(CONSTANT * 100_000 + RETURN, [1 << 24]))
    assert inspect(tmp_path / "file").stdout.count("constant") == 100_000
