import pytest

from tests.sql import crash_run


@pytest.mark.brokers("activemq-tcp")
def test_each_committed_event_takes_effect_once_though_processes_keep_being_killed(database_url, broker_url):
    counts = crash_run.run(database_url, broker_url, seconds=1.5, seed=1)

    assert counts.ok, counts
