import numpy as np

from tests.doc_commands import run_page


def test_the_capsule_layers_learn_and_locate_in_a_users_own_model(tmp_path):
    names = run_page("docs/how-to/keras.md#use-a-capsule-layer", tmp_path).names
    labels = names["labels"]
    assert np.mean((names["scores"] > 0.5) == labels) > 0.95
    assert np.mean((np.array(names["loaded"](names["images"])) > 0.5) == labels) > 0.95
    peaks = names["maps"].reshape(len(labels), -1).argmax(axis=1)
    assert np.mean((peaks == names["spots"] @ [4, 1])[labels[:, 0] == 1]) > 0.9
