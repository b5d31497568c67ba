import pytest
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine

from tests.support.waiting import TIMEOUT


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def database_url(request, name, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/app.db"
    # On PostgreSQL a schema is much quicker to make than a database, and on MariaDB it is one.
    url = request.getfixturevalue("mariadb" if request.param == "mariadb" else "postgres").url
    engine = create_engine(url)
    with engine.begin() as db:
        db.exec_driver_sql(f"CREATE SCHEMA {name}")
    engine.dispose()
    return f"{url}/{name}" if request.param == "mariadb" else f"{url}?options=-csearch_path%3D{name}"


@pytest.fixture
def engine(database_url):
    engine = create_engine(database_url)
    yield engine
    engine.dispose()


@pytest.fixture
async def async_engine(database_url):
    engine = create_async_engine(database_url.replace("sqlite:", "sqlite+aiosqlite:").replace("pymysql", "asyncmy"))
    yield engine
    await engine.dispose()


@pytest.fixture
def patient_stop(monkeypatch):
    """A relay that is stopped finishes its batch, however slow the machine is."""
    monkeypatch.setattr("jmsframework.outbox.relay._STOP_SECONDS", TIMEOUT)
