"""What is particular to the store in memory."""

import tracemalloc

from stepwell.store.base import PutOp
from stepwell.store.memory import InMemoryStore


def test_search_by_meaning_copies_few_vectors_at_a_time():
    store = InMemoryStore(index={"embed": lambda texts: [[1.0] * 1536] * len(texts)})
    store.batch([PutOp(("a",), str(n), {}) for n in range(500)])
    store.search(("a",), query="warm up")
    tracemalloc.start()
    try:
        assert len(store.search(("a",), query="any")) == 10
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 400_000
