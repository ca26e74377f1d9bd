"""Run the `sh` and `python` blocks of a page of the manual, in order and in this process.

    ran = run_page("docs/page.md#a-section", tmp_path, {"MINE": table}, {"train": "--epochs 1"})
    assert "AUC" in ran.printed and ran.names["model"].built

In an `sh` block, the lines that start with `xcaps` are run, and must exit with 0; `pip install`
lines and comments are passed over, and any other command fails the test. The `python` blocks of a
page share their variables. `<!-- not run -->` on the line above a block leaves it out.
"""

import io
import re
import shlex
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field

from tests.conftest import ROOT
from xcaps_keras.cli import main

_BLOCK = re.compile(r"^(<!-- not run -->\n)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@dataclass
class Ran:
    commands: list = field(default_factory=list)  # the words after `xcaps`, as they were run
    names: dict = field(default_factory=dict)  # the variables of the Python blocks
    printed: str = ""  # stdout and stderr


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower()


def sections_of(text):
    return {anchor_of(part.partition("\n")[0]): part for part in text.split("\n## ")[1:]}


def blocks_of(page, *languages):
    """The (language, code) of each block that is to be run, in a page or in `page#its-section`."""
    file, _, anchor = str(page).partition("#")
    text = (ROOT / file).read_text("utf-8")
    found = _BLOCK.findall(sections_of(text)[anchor] if anchor else text)
    return [(kind, code) for skip, kind, code in found if kind in languages and not skip]


def run_page(page, folder, replace=None, append=None):
    """Run the page's blocks in `folder`.

    `replace` maps text of the blocks to what stands for it, and each key must occur. `append` maps
    a command, such as `train`, to further flags for it.
    """
    blocks = blocks_of(page, "sh", "bash", "python")
    assert blocks, f"{page} has nothing to run"
    for old, new in (replace or {}).items():
        assert any(old in code for _, code in blocks), f"{page} no longer has {old!r}"
        blocks = [(kind, code.replace(old, str(new))) for kind, code in blocks]
    ran, output = Ran(), io.StringIO()
    try:
        with chdir(folder), redirect_stdout(output), redirect_stderr(output):
            for kind, code in blocks:
                if kind == "python":
                    exec(compile(code, str(page), "exec"), ran.names)
                else:
                    ran.commands += _run_commands(code, append or {})
    finally:
        ran.printed = output.getvalue()
        print(ran.printed)  # pytest shows it when the test fails
    return ran


def _run_commands(code, append):
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if not words or words[:2] == ["pip", "install"]:
            continue
        assert words[0] == "xcaps", f"can't run {line!r}: mark its block <!-- not run -->"
        words = [*words[1:], *shlex.split(append.get(words[1], ""))]
        assert main(words) == 0, line
        yield words
