import pickle
from pathlib import Path

from xcaps_keras import InputError


def test_an_error_keeps_its_file_and_cause_apart_even_between_processes():
    error = pickle.loads(pickle.dumps(InputError("is cut short.", file=Path("smith.nii"))))
    assert (error.file, error.cause) == (Path("smith.nii"), "is cut short.")
    assert str(error) == "smith.nii is cut short."
    assert error.about("The scan") == "The scan is cut short."


def test_an_error_about_no_file_is_its_cause():
    error = InputError("There is no fold 7.")
    assert (error.file, str(error), error.about("The scan")) == (None, error.cause, error.cause)
