import pytest

from tests.django.support import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")
