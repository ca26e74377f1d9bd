"""Run a test module's function in a process of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager

from tests.conftest import ROOT

TIMEOUT_SECONDS = 900


@contextmanager
def started(function, *arguments, environment=None):
    """The running `function(*arguments)`, whose arguments arrive as text; killed on leaving."""
    name = function.__name__
    code = (
        "import gc, sys; gc.disable(); "  # it would walk TensorFlow's objects again and again
        f"from {function.__module__} import {name}; gc.freeze(); {name}(*sys.argv[1:])"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | (environment or {}),
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
