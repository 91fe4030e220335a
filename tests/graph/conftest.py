import pytest


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param
