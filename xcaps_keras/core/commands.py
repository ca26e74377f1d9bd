"""Commands that a message offers, written so that the user's shell reads them as they are meant."""

import os
import shlex
import subprocess

from xcaps_keras.core.files import PathLike


def command_line(*words: PathLike) -> str:
    """`xcaps` and its `words`. Give a path as a `Path`, so that it can't pass for a flag."""

    def text(word: PathLike) -> str:
        looks_like_flag = not isinstance(word, str) and os.fspath(word).startswith("-")
        return f"{os.curdir}{os.sep}{word}" if looks_like_flag else os.fspath(word)

    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["xcaps", *map(text, words)])
