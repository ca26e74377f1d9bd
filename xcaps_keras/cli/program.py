"""Parse the command line, run the command, and turn its outcome into an exit code."""

import argparse
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NoReturn

from xcaps_keras import __version__
from xcaps_keras.cli.console import messages_on_stderr, silence_tensorflow
from xcaps_keras.cli.positions import attach_positions
from xcaps_keras.core.errors import InputError, TrainingError
from xcaps_keras.core.schema import DISCLAIMER
from xcaps_keras.core.training.memory import share_one_heap

# Each is a module of this folder, with `SUMMARY`, `add_arguments` and `run`. A flag has the name
# of the public function's parameter, so `run` can pass them all on.
COMMANDS = (
    "sample",
    "explain",
    "detect",
    "predict",
    "train",
    "train-finder",
    "evaluate",
    "calibrate",
    "prepare",
    "check",
    "export",
    "request",
    "download",
    "reproduce",
)
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)
        self.register("type", None, os.path.expanduser)  # a shell leaves the ~ of --out=~/x alone

    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"error: {message}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="xcaps",
        description="Capsule networks that explain lung nodules and locate findings on radiographs",
        epilog=DISCLAIMER,
    )
    parser.add_argument("--version", action="version", version=f"xcaps-keras {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"{__package__}.{name.replace('-', '_')}")
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows pipes can't hold every name
        sys.stdout.reconfigure(errors="backslashreplace")
    words = attach_positions(sys.argv[1:] if argv is None else argv)
    arguments = vars(build_parser().parse_args(words))
    silence_tensorflow()
    # Otherwise any command takes all GPU memory, and nothing can run beside it.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")  # newer cards would round float32 to TF32
    share_one_heap()
    try:
        with messages_on_stderr(), _ending_tidily():
            arguments.pop("command")(**arguments)
    except InputError as error:
        return _stop(BAD_INPUT, f"error: {error}")
    except OSError as error:
        return _stop(BAD_INPUT, f"error: {error}. Check the path, its permissions and free space.")
    except TrainingError as error:
        return _stop(FAILED, f"error: {error}")
    except KeyboardInterrupt as interruption:
        return _stop(INTERRUPTED, str(interruption) or "Interrupted.")
    return 0


@contextmanager
def _ending_tidily() -> Iterator[None]:
    """SIGTERM unwinds the command as Ctrl-C does, so that no half-written folder stays."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _stop(code: int, message: str) -> int:
    print(message, file=sys.stderr)
    return code
