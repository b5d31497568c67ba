import pytest
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine

from tests.support.waiting import TIMEOUT


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, name, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/app.db"
    # A schema is much quicker to make than a database.
    url = request.getfixturevalue("postgres").url
    engine = create_engine(url)
    with engine.begin() as db:
        db.exec_driver_sql(f"CREATE SCHEMA {name}")
    engine.dispose()
    return f"{url}?options=-csearch_path%3D{name}"


@pytest.fixture
def engine(database_url):
    engine = create_engine(database_url)
    yield engine
    engine.dispose()


@pytest.fixture
async def async_engine(database_url):
    engine = create_async_engine(database_url.replace("sqlite:", "sqlite+aiosqlite:"))
    yield engine
    await engine.dispose()


@pytest.fixture
def patient_stop(monkeypatch):
    """A relay that is stopped finishes its batch, however slow the machine is."""
    monkeypatch.setattr("jmsframework.sql.relay._STOP_SECONDS", TIMEOUT)
