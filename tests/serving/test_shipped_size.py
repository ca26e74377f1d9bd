from xcaps_keras.registry import PACKAGE


def test_all_that_is_shipped_is_small():
    sizes = [file.stat().st_size for file in (PACKAGE / "shipped").rglob("*") if file.is_file()]
    assert 1e6 < sum(sizes) < 40e6  # the limit of the wheel, which compresses them
