"""The short form of benchmarks/faults.py."""

import pytest

from benchmarks import faults


@pytest.mark.parametrize("backend", ["sqlite", "postgres", "redis"])
def test_no_step_is_lost_or_doubled_and_no_thread_is_stuck(request, backend):
    # The trial has a server of its own. This leaves the test out if none is installed.
    request.getfixturevalue(f"{backend}_url")
    result = faults.run(backend, faults=8, seed=1, lease=0.5)
    assert (result["lost"], result["twice"], result["stuck"], result["errors"]) == (0, 0, 0, {})
    assert result["acknowledged"] > 50
