"""The passes over the body that one DICOM series may hold, such as two breath-holds.

Interleaved, they would make one volume in which each second slice shows another anatomy. Slabs
that follow one another are one pass, whatever their acquisition numbers.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from xcaps_keras.core.errors import InputError
from xcaps_keras.ct.dicom import SAME_POSITION_MM, Series, Slice, in_order

_FEWEST_SLICES = 3  # fewer are repeats, and no pass
_MOST_PASSES_NAMED = 4
_STEADY_SHARE = 0.8

Slices = list[Slice]


def split_pass(name: str) -> tuple[str, int]:
    """`UID:2` names the second pass of a series."""
    series, colon, number = name.rpartition(":")
    return (series, int(number)) if colon and number.isdecimal() else (name, 1)


def one_pass(series: Series, number: int, source: Path) -> tuple[Series, tuple[str, ...]]:
    """The pass with that number, counted from 1 for the longest, and notes on what is left out."""
    every = list(series.every_slice or series.slices)
    passes = _passes(every)
    if not 1 <= number <= len(passes):
        raise InputError(f"has no pass {number}: its series has {len(passes)}.", file=source)
    notes = []
    if len(passes) > 1:
        named = [_describe(n, one) for n, one in enumerate(passes[:_MOST_PASSES_NAMED], start=1)]
        other = 2 if number == 1 else 1
        notes.append(
            f"The series holds {len(passes)} passes over the same positions, such as breath-holds "
            f"or contrast phases: {'; '.join(named)}. Pass {number} is read. For another, give "
            f"`xcaps explain` --series {series.slices[0].series_number}:{other}, or add :{other} "
            "to the `seriesuid` in a table of positions."
        )
    if repeats := len(every) - sum(map(len, passes)):
        notes.append(
            f"{repeats} of the slices repeat a position that the series already covers, and are "
            "left out."
        )
    return Series(series.uid, passes[number - 1], pass_number=number), tuple(notes)


def _describe(number: int, slices: Slices) -> str:
    acquisitions = {one.pass_marks[0] for one in slices if one.pass_marks}
    numbered = f"acquisition {min(acquisitions)}, " if len(acquisitions - {""}) == 1 else ""
    return f"pass {number} ({numbered}{len(slices)} slices)"


def _passes(slices: Slices) -> list[Slices]:
    ways: list[Callable[[Slices], list[Slices]]]
    ways = [partial(_by_mark, index) for index in range(len(slices[0].pass_marks))]
    passes = [slices]
    for split in [*ways, _by_repeated_number, _by_steady_run]:
        passes = [part for one in passes for part in _assemble(split(one))]
    passes.sort(key=lambda one: -len(one))
    first, *others = passes
    others = [one for one in others if len(one) >= _FEWEST_SLICES]
    # A lone repeat of a position competes with the first pass's slice by its InstanceNumber.
    placed = {id(one) for each in (first, *others) for one in each}
    if strays := [one for one in slices if id(one) not in placed]:
        apart = np.abs(_heights(strays)[:, None] - _heights(first)).min(axis=1)
        first = first + [
            one for one, mm in zip(strays, apart, strict=True) if mm < SAME_POSITION_MM
        ]
    return [in_order(one) for one in (first, *others)]


def _assemble(groups: list[Slices]) -> list[Slices]:
    """Join the groups that cover different heights. Where two overlap a little, the larger wins."""
    if len(groups) == 1:
        return groups
    passes: list[tuple[Slices, np.ndarray]] = []
    for group in sorted(groups, key=lambda one: (-len(one), min(s.instance for s in one))):
        heights = _heights(group)[:, None]
        span = [[heights.min() - SAME_POSITION_MM, heights.max() + SAME_POSITION_MM]]
        for index, (slices, spans) in enumerate(passes):
            covered = np.any((heights > spans[:, 0]) & (heights < spans[:, 1]), axis=1)
            if covered.mean() < 0.5:
                slices += [one for one, is_old in zip(group, covered, strict=True) if not is_old]
                passes[index] = slices, np.concatenate([spans, span])
                break
        else:
            passes.append((list(group), np.array(span)))
    return [slices for slices, _ in passes]


def _by_mark(index: int, slices: Slices) -> list[Slices]:
    return _grouped(slices, (one.pass_marks[index] for one in slices))


def _by_repeated_number(slices: Slices) -> list[Slices]:
    """Each pass may count its slices from 1."""
    counts = Counter((one.instance, one.frame) for one in slices)
    if sum(count > 1 for count in counts.values()) < max(_FEWEST_SLICES, len(counts) / 2):
        return [slices]
    slices = [slices[at] for at in np.argsort(_heights(slices), kind="stable")]
    repeated = {number for number, count in counts.items() if count > 1}
    turns: list[Hashable] = []
    for one in slices:
        number = one.instance, one.frame
        counts[number] -= 1
        turns.append(counts[number] if number in repeated else number)
    return _grouped(slices, turns)


def _by_steady_run(slices: Slices) -> list[Slices]:
    """In the order of their numbers, a pass's slices advance in equal steps."""
    if len({(one.instance, one.frame) for one in slices}) < _STEADY_SHARE * len(slices):
        return [slices]
    slices = sorted(slices, key=lambda one: (one.instance, one.frame or 0))
    steps = np.diff(_heights(slices))
    runs = [[slices[0]]]
    for index, one in enumerate(slices[1:]):
        if len(runs[-1]) > 1 and abs(steps[index] - steps[index - 1]) > abs(steps[index - 1]) / 10:
            runs.append([])
        runs[-1].append(one)
    steady = [run for run in runs if len(run) > _FEWEST_SLICES]
    if sum(map(len, steady)) < _STEADY_SHARE * len(slices):
        return [slices]
    # The short runs are slices numbered out of turn, and each may fill a gap.
    loose = [[one] for run in runs if len(run) <= _FEWEST_SLICES for one in run]
    return steady + loose


def _grouped(slices: Slices, keys: Iterable[Hashable]) -> list[Slices]:
    groups = defaultdict(list)
    for one, key in zip(slices, keys, strict=True):
        groups[key].append(one)
    return list(groups.values())


def _heights(slices: Sequence[Slice]) -> np.ndarray:
    return np.array([one.origin for one in slices]) @ slices[0].grid.normal
