import pytest

from tests.rigs.containers import Box


@pytest.fixture
def box(api):
    box = Box.create(api)
    yield box
    api.http.delete(box.path)
