"""`xcaps predict` for radiographs."""

import logging
from collections.abc import Callable

from xcaps_keras.core.config import settings_of
from xcaps_keras.core.kinds import Source
from xcaps_keras.core.predictions import Predictions
from xcaps_keras.core.runs import Run
from xcaps_keras.radiographs.data.headers import unapplied_tags
from xcaps_keras.radiographs.data.table import RadiographTable
from xcaps_keras.radiographs.model.predictor import RadiographModel
from xcaps_keras.radiographs.settings import RadiographSettings
from xcaps_keras.radiographs.wording import other_hospital_note

logger = logging.getLogger(__name__)

_DOUBTS_NAMED = 20


def predict_radiographs(
    run: Run, source: Source, open_table: Callable[..., RadiographTable], *, calls: bool = False
) -> Predictions:
    settings = settings_of(run)
    assert isinstance(settings, RadiographSettings)
    table = open_table(source.path, labelled=False, laterals=settings.laterals)
    for note in table.notes:
        logger.warning(note)
    model = RadiographModel.load(run)
    located = model.predict_table(table)
    for image, doubt in list(located.doubts.items())[:_DOUBTS_NAMED]:
        logger.warning("Don't trust the answer for %s: it %s.", image, doubt)
    if len(located.doubts) > _DOUBTS_NAMED:
        logger.warning("The column `unfamiliar` marks all %d such images.", len(located.doubts))
    tags: dict[str, list[str]] = {}
    for image, path in table.images["path"][located.frame["image"]].items():
        for sentence in unapplied_tags(path):
            tags.setdefault(sentence, []).append(str(image))
    for sentence, images in tags.items():
        logger.warning("%s, %d of the images in all: %s", images[0], len(images), sentence)
    if located.other_hospital:
        logger.info(other_hospital_note(f"{len(located.other_hospital):,} of the images look"))
    frame = model.with_calls(located) if calls else located.frame
    if calls or located.doubts:  # else the columns after `image` are just the findings
        frame = frame.assign(unfamiliar=frame["image"].isin(located.doubts).astype(int))
    return Predictions(frame, located.failures, located.boxes)
