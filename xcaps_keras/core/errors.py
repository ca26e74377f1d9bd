"""The errors that commands show as one message, without a traceback."""

import os


class InputError(ValueError):
    """Bad usage or bad input: exit code 2. The message names the file, the cause and the fix.

    With a `file`, the `cause` is the rest of the sentence that begins with it, and then the fix:
    `InputError("is cut short. Fetch it again.", file=path)`.
    """

    def __init__(self, cause: str, *, file: str | os.PathLike[str] | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.file = file

    def __str__(self) -> str:
        return self.cause if self.file is None else f"{os.fspath(self.file)} {self.cause}"

    def about(self, subject: str) -> str:
        """The message with `subject`, such as "The scan", in place of the file's path."""
        return self.cause if self.file is None else f"{subject} {self.cause}"


class BusyError(InputError):
    """Another process is writing the same files."""


class TrainingError(RuntimeError):
    """Training could not go on, or gave a useless model: exit code 1."""
