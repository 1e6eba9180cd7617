import pytest

from undiffuse.files.disk.stems import result_stems


@pytest.mark.parametrize(
    ("names", "stems"),
    [
        ("a.jpg v1.2.png", "a v1.2"),
        ("A.jpg a.png b.jpg", "A.jpg a b"),
        ("a.heic a.jpg", "a.heic a.jpg"),
        ("a.jpg a.jpg.png a.png", "a.jpg a.jpg.png a.png"),
    ],
)
def test_no_two_results_share_a_name(names, stems):
    assert result_stems([f"in/{name}" for name in names.split()], "in") == stems.split()
