"""The test integration, the checks and the console, each tried from inside a project's own tests."""

import re
import shutil
import socket
from pathlib import Path

import pytest

from tests.django.support import database, output_of
from tests.support.ports import HOST
from tests.support.processes import python


@pytest.fixture
def real_broker(site):
    """A port that the site's settings name, and to which nothing may connect."""
    with socket.create_server((HOST, 0)) as server:
        url = f"tcp://{HOST}:{server.getsockname()[1]}"
        keys = {"broker-url": url, "password": "${ONLY_IN_PRODUCTION}"}
        site.add("website/settings.py", f"REAL_URL = {url!r}\nJMS = {{'spring.activemq': {keys}}}")
        yield
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def copy(site, name, to):
    shutil.copy(Path(__file__).with_name(name), site.folder / to)


def test_under_djangos_runner_on_sqlite_in_memory(site, real_broker):
    copy(site, "users_unittests.py", "shop/tests.py")

    assert re.search(r"Ran \d\d tests", site.run("test"))


def test_under_pytest_django_on_postgresql(site, real_broker, postgres, name):
    entry = database(postgres.url, CONN_MAX_AGE=None, TEST={"NAME": name})
    site.add("website/settings.py", f"DATABASES['default'] = {entry}")
    copy(site, "users_pytests.py", "test_shop.py")

    output_of(python("-m", "pytest", "--ds=website.settings", "-W", "error::pytest.PytestWarning", cwd=site.folder))
