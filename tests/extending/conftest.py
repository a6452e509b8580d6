import pytest

from tests.extending.toys import toys_registered


@pytest.fixture(autouse=True)
def toys():
    with toys_registered():
        yield
