"""One point's nodule, without the command around it."""

from xcaps_keras.ct.formats.marks import Mark
from xcaps_keras.finder.finder import Finder
from xcaps_keras.review.explanation import content_of
from xcaps_keras.review.reading import Reader


def nodule_at(model, scan, point, assume=None, body=None, keep_slice=False, finder=None):
    reader = Reader(model, finder or Finder.load(), keep_slice)
    return reader.read(scan, [Mark("1", point, body, assumed=assume or {})])[0]


def content_at(model, *arguments, **options):
    return content_of(nodule_at(model, *arguments, **options), model)
