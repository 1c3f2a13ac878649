"""The anytile command, which also runs unchanged cuTile programs."""

import argparse
import os
import runpy
import sys

from anytile import _core, _profile
from anytile._install import install

_COMMAND_WORDS = {"devices", "inspect", "explain", "compile", "replay", "tuning", "--version", "--help", "-h"}


def _run_program(words: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "anytile", usage="%(prog)s [--backend B] [--profile] (script.py | -m module) [argument ...]"
    )
    parser.add_argument("--backend")
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER)
    parser.add_argument("script", nargs=argparse.REMAINDER)
    options = parser.parse_args(words)
    sys.argv = (options.module or []) + options.script
    if not sys.argv:
        parser.error("name a script or a module")
    if not options.module and not os.path.exists(sys.argv[0]):
        commands = "devices, inspect, explain, compile, replay and tuning"
        parser.error(f"{sys.argv[0]!r} is neither a file nor one of {commands}")
    if options.backend:
        os.environ["ANYTILE_BACKEND"] = options.backend
    install()
    if options.profile:
        _profile.start()
    # As the interpreter itself would set it.
    sys.path[0] = os.getcwd() if options.module else os.path.dirname(os.path.realpath(sys.argv[0]))
    if options.module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


def main() -> int:
    words = sys.argv[1:]
    if words == ["--cmake-prefix"]:
        print(os.path.dirname(_core.__file__))
        return 0
    if words == ["--tileiras-path"]:
        print(os.path.join(os.path.dirname(_core.__file__), "libexec"))
        return 0
    if not words or words[0] in _COMMAND_WORDS:
        return _core.run_command_line([os.fsencode(word) for word in words])
    _run_program(words)
    return 0


if __name__ == "__main__":
    sys.exit(main())
