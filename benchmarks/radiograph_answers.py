"""`xcaps explain` on one radiograph from a cold start, here and in a checkout of the release.

python -m benchmarks.radiograph_answers IMAGE RELEASE
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.answers import ROOT, against, run_in
from benchmarks.timing import print_header, print_row


def main(image: Path, release: Path) -> None:
    costs = []
    for checkout in (release, ROOT):
        for _ in range(2):  # the first leaves the bytecode and the backbone in their caches
            with tempfile.TemporaryDirectory() as out:
                cost = run_in(checkout, "-m", "xcaps_keras", "explain", image, "--out", out)
        costs.append(cost)
    print_header("", "Release", "Now", "Ratio")
    for key, title in {"wall": "Seconds", "cpu": "CPU seconds", "peak_mib": "Peak, MiB"}.items():
        print_row(title, *against(*(each[key] for each in costs)))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
