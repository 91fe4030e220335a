from random import Random

import pytest

from stepwell.errors import CorruptRecordError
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
        {"$": "datetime"},
        [{"$": []}] * 100,
    ],
)
def test_a_forged_value_is_refused_at_once(tree):
    with pytest.raises(CorruptRecordError, match="does not fit"):
        thaw(tree)


def test_a_flag_whose_class_has_lost_a_member_is_kept_whole():
    tree = freeze(Access(1)) | {"value": 4}
    assert freeze(thaw(tree)) == tree
