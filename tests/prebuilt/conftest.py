import pytest

pytest.register_assert_rewrite("tests.prebuilt.support")


@pytest.fixture(params=["sync", "async"])
def mode(request):
    return request.param
