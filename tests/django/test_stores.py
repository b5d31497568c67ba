"""Django's store under the tests of SQLAlchemy's."""

import pytest

from tests.django.support import output_of
from tests.sql import crash_run
from tests.sql.conftest import database_url  # noqa: F401
from tests.support.processes import PROJECT_ROOT, python


def test_the_outbox_and_the_inbox_pass_the_same_tests(postgres, mariadb, activemq):
    servers = {"TEST_POSTGRES": postgres.url, "TEST_MARIADB": mariadb.url, "TEST_ACTIVEMQ": activemq.url}
    on_mariadb_too = "several_relays or compared_exactly or open_transaction or one_failed or pruned"
    suite = ["tests/django/store_suite.py", "-k", f"not mariadb or {on_mariadb_too}"]

    output_of(python("-m", "pytest", "-q", "-p", "no:cacheprovider", *suite, env=servers, cwd=PROJECT_ROOT))


@pytest.mark.brokers("activemq-tcp")
@pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
def test_each_committed_event_takes_effect_once_though_processes_keep_being_killed(database_url, broker_url):  # noqa: F811
    counts = crash_run.run(database_url, broker_url, seconds=1.5, seed=1, module="tests.django.crash_shop")

    assert counts.ok, counts
