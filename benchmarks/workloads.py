"""Warm timings of whichever `xcaps_keras` is importable. It uses only the release's public API.

Run as a script: FOLDER SCAN X,Y,Z PATCHES CANDIDATES_CSV
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import xcaps_keras


def timed(work: Callable[[], object]) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def main(folder: str, scan: str, at: str, patches: str, table: str) -> None:
    explain = partial(xcaps_keras.explain, scan, at=[float(each) for each in at.split(",")])
    explain(out=Path(folder, "first"))
    results: dict[str, Any] = {"second": timed(partial(explain, out=Path(folder, "second")))}
    results["candidates"] = timed(partial(xcaps_keras.predict, table, scans=scan))
    model: Any = xcaps_keras.load_model()
    with np.load(patches) as stored:
        images, spacing = list(stored["images"]), stored["spacing"]
    model.predict(images[:16], spacing)
    results["patches"] = timed(partial(model.predict, images, spacing))
    Path(folder, "timings.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
