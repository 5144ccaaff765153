import pytest

from sparkwide.storage.pointer import Pointer, Promotion


def entry(as_of):
    return Promotion(model_id=str(as_of), as_of=as_of, workdir="work")


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("2024-9-30", "2024-10-01"),
        ("2024/9/9", "2024/9/10"),
        ("2024-9", "2024-10"),
        ("20240930", "2024-10-1"),
        ("2024-09-30 9:05", "2024-09-30T10:00"),
        ("2024-09-30", "2024-09-30T00:00:01"),
        ("2024-09-30T23:00+02:00", "2024-09-30T22:00Z"),
        ("2024-9-30-rerun", "2024-10-01"),
        ("2024-09-30-a", "2024-09-30-b"),
        ("2024093023", "2024100100"),
        ("2024-W09", "2024-W10"),
        ("monday", "tuesday"),
    ],
)
def test_dates_are_ordered_as_dates_and_other_text_as_text(earlier, later):
    assert (entry(earlier).is_before(later), entry(later).is_before(earlier)) == (True, False)


def test_a_day_starts_from_the_last_model_before_it_however_that_is_spelled():
    pointer = Pointer(promotions=tuple(map(entry, [None, "2024-9-30", "2024-10-1"])))
    found = [pointer.newest(day).as_of for day in ("2024-09-30", "2024-10-01", "2024-10-02", None)]
    assert found == [None, "2024-9-30", "2024-10-1", "2024-10-1"]
