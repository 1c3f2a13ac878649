"""The anytile command."""

import os
import sys

from anytile._core import run_command_line


def main() -> int:
    return run_command_line([os.fsencode(word) for word in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
