"""How a scan is to be explained: the command's options, as each scan of a folder gets them too."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from xcaps_keras.core.config import settings_of
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.outputs import replacing
from xcaps_keras.core.runs import Run
from xcaps_keras.ct.formats.marks import Mark, Marks, numbered
from xcaps_keras.ct.formats.scan_masks import body_near
from xcaps_keras.ct.scans import Scan
from xcaps_keras.finder.finder import Finder
from xcaps_keras.nodules.settings import NoduleSettings
from xcaps_keras.review import files
from xcaps_keras.review.corrections import Corrections, by_concept, corrected
from xcaps_keras.review.page import Pages
from xcaps_keras.review.reading import Reader
from xcaps_keras.review.survey import Survey, search, survey
from xcaps_keras.review.typed_positions import TypedPositions

# Causes go into the report, and a path may hold a patient's name.
_UNNAMED = Path("the scan")
_NAMED_FAILURES = 20


@dataclass(frozen=True)
class Job:
    run: Run
    typed: TypedPositions | None = None
    nodules: Path | None = None
    mask: Path | None = None
    assume: Mapping[str, float] = field(default_factory=dict)
    corrections: Sequence[Corrections] = ()
    finder: Path | None = None
    min_score: float | None = None
    keep_slice: bool = False
    dicom: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        """What can be refused before the wait for the scan and the model."""
        if self.run.config.model != "xcaps":
            raise InputError(
                f"is a {self.run.config.model} run, which has no concepts to explain by. Give an "
                "xcaps run, or score the point with `xcaps predict` and a candidates table.",
                file=self.run.path,
            )
        by_concept(self.assume, self.settings.concepts)
        if self.searches:
            self._check_search()
        elif self.min_score is not None:
            raise InputError("--min-score is for a search, and you gave marks. Leave one out.")

    @property
    def settings(self) -> NoduleSettings:
        settings = settings_of(self.run)
        assert isinstance(settings, NoduleSettings)
        return settings

    @property
    def searches(self) -> bool:
        return self.typed is None and self.nodules is None

    @property
    def is_one(self) -> bool:
        return self.typed is not None and self.typed.is_one

    def reader(self) -> Reader:
        model = self.run.task.load(self.run)
        return Reader(model, Finder.load(self.finder), self.keep_slice, self.min_score)

    def replacing(self, out: Path, wait: bool = False) -> AbstractContextManager[Path]:
        inputs = [path for path in (self.nodules, self.mask) if path is not None]
        return replacing(
            "explain",
            out,
            files.names(self.is_one),
            overwrite=self.overwrite,
            leftovers=files.ANY_OUTPUT,
            inputs=inputs,
            wait=wait,
        )

    def explain(
        self, scan: Scan, name: str, out: Path | None, worklist: str | None = None
    ) -> tuple[Survey, Reader]:
        """`name` stands for the scan on its pages, and `worklist` is their link back to one."""
        source = files.dicom_source(scan) if self.dicom else None
        shown = scan if self.is_one else replace(scan, source=_UNNAMED)
        correct = partial(
            corrected, saved=self.corrections, scan=scan, concepts=self.settings.concepts
        )
        if self.searches:
            reader = self.reader()
            found = search(reader, shown, correct)
        else:
            marks = self._marks(scan, shown)
            marks = replace(marks, marks=correct(marks.marks))
            self._refuse_if_all_fail(marks.marks)
            reader = self.reader()
            found = survey(reader, shown, marks)
        if found.failures and not found.nodules:
            self._refuse_if_all_fail(found.failures)
        if out is not None:
            files.write(out, found, Pages(shown, name, reader, worklist), source, self.is_one)
        return found, reader

    def _check_search(self) -> None:
        if self.mask is not None:
            raise InputError("--mask needs a position. Give one, or give the mask as --nodules.")
        if self.assume:
            raise InputError("--assume corrects one nodule. Give that nodule's position as --at.")
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise InputError(f"--min-score is {self.min_score:g}. Give a score from 0 to 1.")
        self._check_outlines(has_outlines=False)

    def _check_outlines(self, has_outlines: bool) -> None:
        if has_outlines and self.mask is not None:
            raise InputError("The file given as --nodules holds the outlines. Leave out --mask.")
        if self.settings.needs_outline and not (has_outlines or self.mask):
            raise InputError(
                "is defined by a nodule's outline. Give one with --mask and a position, or use a "
                "`tuned` run that was trained on CT.",
                file=self.run.path,
            )

    def _marks(self, scan: Scan, shown: Scan) -> Marks:
        if self.typed:
            marks = self.typed.marks(shown)
        else:
            from xcaps_keras.ct.formats.reading import read_marks  # slow to import

            assert self.nodules is not None
            marks = read_marks(self.nodules, scan)
        self._check_outlines(any(mark.body is not None for mark in marks.marks))
        if self.assume and len(marks.marks) > 1:
            raise InputError(
                "--assume corrects one nodule, and there are several. Give that nodule's position "
                "alone, or move its sliders in the report and save the corrections."
            )
        assumed = by_concept(self.assume, self.settings.concepts)
        placed = (self._placed(mark, shown) for mark in numbered(marks.marks))
        return replace(marks, marks=[replace(mark, assumed=assumed) for mark in placed])

    def _placed(self, mark: Mark, scan: Scan) -> Mark:
        """With its outline from the mask, or with the reason why it has no place in the scan."""
        if mark.fault:
            return mark
        try:
            scan.voxel_at(mark.point)
            body = mark.body if self.mask is None else body_near(self.mask, scan, mark.point)
        except InputError as error:
            hides_path = error.file == self.mask and not self.is_one
            return replace(mark, fault=error.about("The mask") if hides_path else str(error))
        return replace(mark, body=body)

    def _refuse_if_all_fail(self, marks: list[Mark]) -> None:
        if all(mark.fault for mark in marks):
            lines = "".join(f"\n  {mark.name}: {mark.fault}" for mark in marks[:_NAMED_FAILURES])
            cause = str(marks[0].fault) if self.is_one else f"No nodule can be explained:{lines}"
            raise InputError(cause)
