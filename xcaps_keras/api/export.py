"""`xcaps export`."""

from pathlib import Path

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.outputs import replacing
from xcaps_keras.core.runs import Run
from xcaps_keras.registry import NODULES

_FORMATS = ("saved_model", "litert")


def export(
    run: PathLike | None, out: PathLike, *, overwrite: bool = False, format: str = "saved_model"
) -> Path:
    """Write the average of the run's folds as a SavedModel at `out/1`, and return that path.

    If `out` holds versions already, it gets the next number, which a running server then loads.

    With `format="litert"`, write a nodule run's LiteRT copy at `out/litert`. If `out` is the run
    itself, the run then answers without TensorFlow. An earlier copy is replaced, and
    anything else there only with `overwrite`.
    """
    if format not in _FORMATS:
        raise InputError(f"There is no format {format!r}. Choose {' or '.join(_FORMATS)}.")
    opened, parent = Run.open(run), Path(out).expanduser()
    if format == "litert" and opened.task is not NODULES:
        raise InputError(
            f"{opened.name} is a run on {opened.config.task}, and only nodule runs have a LiteRT "
            "form. Leave out --format."
        )
    versions = [int(each.name) for each in parent.glob("[0-9]*") if each.name.isdecimal()]
    name = "litert" if format == "litert" else str(max(versions, default=0) + 1)
    with replacing("export", parent, [f"{name}/"], overwrite=overwrite) as stage:
        model = opened.task.load(opened)
        (model.export_litert if format == "litert" else model.export)(stage / name)
    return parent / name
