from random import Random

import pytest

from stepwell.errors import CorruptRecordError, StorageError
from stepwell.journal.codec import freeze, thaw
from tests.fuzz.targets import TARGETS
from tests.journal.values import Access


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_bytes_give_only_clear_errors(name):
    for seed in range(600):
        TARGETS[name](Random(seed))


@pytest.mark.parametrize(
    "tree",
    [
        {"$": "Fraction", "v": ["1e999999999"]},
        {"$": "Pattern", "v": ["(", 0]},
        {"$": "ndarray", "v": ["<i8", [10**9], ""]},
        {"$": "ndarray", "v": ["064i8", [], ""]},
        {"$": "datetime"},
        [{"$": []}] * 100,
    ],
)
def test_a_forged_value_is_refused_at_once(tree):
    with pytest.raises(CorruptRecordError, match="does not fit"):
        thaw(tree)


def test_what_cannot_be_made_here_is_kept_whole():
    for tree in freeze(Access(1)) | {"value": 4}, {"$": "WindowsPath", "v": "C:\\a"}:
        assert freeze(thaw(tree)) == tree


@pytest.mark.parametrize("key", ["Mars/Olympus", "9" * 5000], ids=["unknown", "long"])
def test_an_unknown_time_zone_names_its_fix(key):
    with pytest.raises(StorageError, match="tzdata"):
        thaw({"$": "ZoneInfo", "v": key})
