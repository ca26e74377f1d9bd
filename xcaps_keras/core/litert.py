"""LiteRT copies of Keras models. They answer without TensorFlow, which takes seconds to import.

A copy is `NAME.tflite`, for one sample at a time, beside `NAME.json`, which describes it and
holds the fingerprint of what it was made from. Which of the two answers is chosen once, on
loading. The same weights give the same numbers in every release, so a copy is out of date only
if its model has changed, or if it lacks an output that the caller now needs.
"""

import hashlib
import json
import logging
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from xcaps_keras.core.files import atomic, write_json

logger = logging.getLogger(__name__)

T = TypeVar("T")
Arrays = dict[str, np.ndarray]
Network = Callable[..., Arrays]  # batches of float32 inputs by keyword, to named outputs
Function = Callable[..., Mapping[str, Any]]  # the same, of tensors
Shapes = Mapping[str, tuple[int | None, ...]]  # of one sample; None varies from call to call

# LiteRT's C++ announces itself on standard error, and has no switch for that. Only a program may
# hide it, so the `xcaps` command sets this, and it holds for that thread alone.
AROUND_CHATTER: ContextVar[Callable[[], AbstractContextManager[Any]]] = ContextVar(
    "around_chatter", default=nullcontext
)


def fingerprint(files: Iterable[Path], *facts: Any) -> str:
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()


class LiteModel:
    """A `Network`. Several threads may call it at once."""

    def __init__(self, content: bytes, metadata: dict[str, Any]) -> None:
        self.metadata = metadata
        self._content = content
        with AROUND_CHATTER.get()():  # only a process's first interpreter chatters
            self._idle = deque([self._start()])
        self.outputs = set(self._idle[0].get_output_details())

    @classmethod
    def open(
        cls, file: Path, made_from: str, remake: str, outputs: Collection[str] = ()
    ) -> Self | None:
        """The copy, or `None` and a warning if it can't stand for the model of that fingerprint."""
        try:
            content, metadata = file.read_bytes(), json.loads(_beside(file).read_bytes())
            if metadata["sha256"] != hashlib.sha256(content).hexdigest():
                cause = "is damaged"
            elif metadata["made_from"] != made_from:
                cause = "was made from another model"
            elif (model := cls(content, metadata)).outputs.issuperset(outputs):
                return model
            else:
                cause = "was made by an earlier release"
        except (OSError, ValueError, KeyError, TypeError):
            cause = "is missing or damaged"
        logger.warning("%s %s, so Keras answers, more slowly. Run `%s`.", file, cause, remake)
        return None

    def __call__(self, **inputs: np.ndarray) -> Arrays:
        try:
            runner = self._idle.pop()
        except IndexError:
            runner = self._start()
        batches = (np.ascontiguousarray(batch, np.float32)[:, None] for batch in inputs.values())
        samples = zip(*batches, strict=True)
        rows = [runner(**dict(zip(inputs, sample, strict=True))) for sample in samples]
        self._idle.append(runner)
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def _start(self) -> Any:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(model_content=self._content, num_threads=1)
        interpreter.allocate_tensors()
        return interpreter.get_signature_runner()


def lite_or_keras(
    copy: Path | None,
    made_from: str,
    in_keras: Callable[[], T],
    *,
    remake: str,
    outputs: Collection[str] = (),
) -> LiteModel | T:
    """The `copy` where there is a sound one, and else what `in_keras` loads."""
    return (copy and LiteModel.open(copy, made_from, remake, outputs)) or in_keras()


def keras_network(function: Function, shapes: Shapes) -> Network:
    """What `write_litert` would convert, as TensorFlow runs it."""
    traced = _traced(function, shapes, batch=None)

    def answer(**inputs: np.ndarray) -> Arrays:
        outputs = traced(**{name: np.asarray(each, np.float32) for name, each in inputs.items()})
        return {name: values.numpy() for name, values in outputs.items()}

    return answer


def write_litert(
    file: Path,
    function: Function,
    shapes: Shapes,
    made_from: str,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    import tensorflow as tf

    traced = _traced(function, shapes, batch=1)
    root = tf.Module()
    root.weights = list(traced.variables)
    with AROUND_CHATTER.get()():
        content = tf.lite.TFLiteConverter.from_concrete_functions([traced], root).convert()
    with atomic(file) as scratch:
        scratch.write_bytes(content)
    checks = {"made_from": made_from, "sha256": hashlib.sha256(content).hexdigest()}
    write_json(_beside(file), {**(metadata or {}), **checks})


def _traced(function: Function, shapes: Shapes, batch: int | None) -> Any:
    import tensorflow as tf

    specs = {name: tf.TensorSpec((batch, *shape), name=name) for name, shape in shapes.items()}
    return tf.function(function, autograph=False).get_concrete_function(**specs)


def _beside(file: Path) -> Path:
    return file.with_suffix(".json")
