import shlex
from pathlib import Path

import pytest

from xcaps_keras.core.commands import command_line


@pytest.mark.parametrize("name", ["my runs/a", "it's", "$HOME;x", "-run", "runs/é"])
def test_an_offered_command_keeps_its_path_whole(name):
    *command, path = shlex.split(command_line("evaluate", "--out", Path(name)))
    assert command == ["xcaps", "evaluate", "--out"]
    assert Path(path) == Path(name) and not path.startswith("-")
