"""anytile.install() puts this folder on PYTHONPATH, so that child interpreters are routed too."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_the_one_that_this_hides() -> None:
    elsewhere = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_run_the_one_that_this_hides()
if importlib.util.find_spec("anytile"):  # The child may be another Python.
    from anytile._install import install_in_child

    install_in_child()
