import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from xcaps_keras.core.litert import LiteModel, keras_network, lite_or_keras, write_litert

SHAPES = {"view": (None, None, 3)}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A small U-Net for images of any even size: its copy, and the same in Keras."""
    import keras
    from keras import layers

    image = keras.Input(SHAPES["view"])
    full = layers.Conv2D(4, 3, padding="same", activation="relu")(image)
    half = layers.Conv2D(4, 3, padding="same")(layers.MaxPooling2D()(full))
    grown = layers.UpSampling2D(interpolation="bilinear")(half)
    model = keras.Model(image, layers.Conv2D(1, 1)(layers.Add()([full, grown])))

    def function(view):
        return {"logits": model(view)}

    file = tmp_path_factory.mktemp("copy") / "net.tflite"
    write_litert(file, function, SHAPES, "abc")
    return file, keras_network(function, SHAPES)


def test_a_copy_answers_as_keras_does_for_any_batch_and_size_and_in_threads(made):
    file, keras = made
    lite = lite_or_keras(file, "abc", pytest.fail, remake="", outputs=["logits"])
    random = np.random.default_rng(0)
    views = [random.normal(size=(*size, 3)) for size in [(1, 8, 8), (3, 20, 12), (2, 6, 30)] * 2]
    with ThreadPoolExecutor(2) as pool:
        for view, answer in zip(views, pool.map(lambda each: lite(view=each), views), strict=True):
            np.testing.assert_allclose(answer["logits"], keras(view=view)["logits"], atol=1e-5)


@pytest.mark.parametrize(
    "made_from, outputs, cut, cause",
    [
        ("other", (), None, "another model"),
        ("abc", ["mask"], None, "an earlier release"),
        ("abc", (), -100, "is damaged"),
    ],
)
def test_keras_answers_for_a_copy_that_is_stale(
    made, tmp_path, caplog, made_from, outputs, cut, cause
):
    file = shutil.copytree(made[0].parent, tmp_path / "copy") / made[0].name
    assert isinstance(lite_or_keras(file, "abc", list, remake=""), LiteModel)
    file.write_bytes(file.read_bytes()[:cut])
    assert lite_or_keras(file, made_from, list, remake="mend it", outputs=outputs) == []
    assert cause in caplog.text and "mend it" in caplog.text


def test_keras_answers_without_a_word_where_no_copy_is_expected(caplog):
    assert lite_or_keras(None, "abc", list, remake="") == []
    assert not caplog.text
