"""The soak in short: each kind of fault once, but for the lengthy ones."""

import pytest

from tests.soak import chaos
from tests.support.processes import python


@pytest.mark.parametrize(
    ("broker", "faults"), [("embedded-tcp", chaos.BREAKAGES), ("activemq-tcp", chaos.QUICK_FAULTS)]
)
def test_nothing_is_lost_stuck_or_doubled(broker, faults):
    report = chaos.run(broker, chaos.Plan(messages=400, faults=faults, seconds=2))

    assert report.failures == [], report
    assert report.handled >= report.confirmed >= 400
    assert report.killers_stopped == faults // chaos.QUICK_FAULTS


def test_the_soak_fails_when_guarantees_are_broken_on_purpose():
    options = "--broker embedded-stomp --messages 400 --seconds 2 --faults 0 --patience 4 --outbox-seconds 0"
    with python("-m", "tests.soak", "--careless", *options.split()) as soak:
        soak.expect(r"FAILED: \d+ lost", timeout=90)
        soak.expect(r"FAILED: \d+ doubled by the relay")
        assert soak.wait() == 1
