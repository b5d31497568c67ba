"""Replicas in processes of their own, on the embedded broker and on an ActiveMQ with no scheduler and no plugin."""

import re
import signal
from contextlib import ExitStack
from itertools import pairwise

import pytest

from jmsframework import JmsApplication, JmsTemplate, Tick, scheduled
from tests.support.activemq import ActiveMQ
from tests.support.brokers import bodies, settings_at
from tests.support.processes import python_script
from tests.support.waiting import wait_until

pytestmark = pytest.mark.brokers("embedded-tcp", "activemq-tcp", "activemq-stomp")

# It sends twice in each tick. While the file `hold` exists, it waits between the two.
REPLICA = """
    import datetime, os, sys, time

    class SkewedClock(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return super().now(tz) + datetime.timedelta(seconds=float(sys.argv[2]))

    from jmsframework import JmsApplication, JmsTemplate, Tick, scheduled
    from jmsframework.scheduling import leader, ticker

    leader.datetime = ticker.datetime = SkewedClock

    @scheduled(every=0.25)
    def poll(tick: Tick, jms: JmsTemplate):
        due, began = tick.due.timestamp(), time.monotonic()
        jms.send(sys.argv[1], f"{due} first")
        if os.path.exists("hold"):
            print("holding", due, tick.redelivered)
            while os.path.exists("hold"):
                time.sleep(0.01)
        jms.send(sys.argv[1], f"{due} second")
        print("ran", due, began, time.monotonic())

    JmsApplication(poll).run()
"""


@pytest.fixture(scope="module")
def activemq():
    with ActiveMQ(scheduler=False, statistics=False) as broker:
        yield broker


class Replicas(ExitStack):
    def __init__(self, url, name, folder):
        super().__init__()
        self.all = []
        self.hold = folder / "hold"
        self._url, self._name, self._folder = url, name, folder

    def start(self, skew=0.0, url=None):
        env = {"SPRING_ACTIVEMQ_BROKER_URL": url or self._url, "SPRING_APPLICATION_NAME": self._name}
        replica = self.enter_context(python_script(REPLICA, self._name, skew, env=env, cwd=self._folder))
        replica.expect("Started")
        self.all.append(replica)
        return replica

    def runs(self):
        """The tick, start and end of each run that has reached its end, in the order of their starts."""
        found = (re.fullmatch(r"ran (\S+) (\S+) (\S+)", line) for each in self.all for line in each.lines)
        return sorted((tuple(map(float, run.groups())) for run in found if run), key=lambda run: run[1])

    def wait_for_runs(self, count=3):
        wanted = len(self.runs()) + count
        # Each look goes through all output, and keeps the GIL from the embedded broker meanwhile.
        wait_until(lambda: len(self.runs()) >= wanted, interval=0.1)

    def stop(self):
        for replica in self.all:
            if replica.running:
                assert replica.terminate() == 0, replica.output


@pytest.fixture
def replicas(broker_url, name, tmp_path):
    with Replicas(broker_url, name, tmp_path) as replicas:
        yield replicas
    print(*(replica.output for replica in replicas.all), sep="\n\n")  # pytest shows it if the test has failed


def committed_ticks(template, queue):
    """Checks that each tick's two sends came together, once, and in the order of the ticks."""
    sent = [body.split() for body in bodies(template, queue)]
    ticks = sorted({due for due, _ in sent}, key=float)
    assert sent == [[due, part] for due in ticks for part in ("first", "second")]
    return [float(due) for due in ticks]


@pytest.mark.brokers("tcp")
def test_each_tick_runs_once_through_a_rolling_deploy_and_kills_with_clocks_that_differ(replicas, template, name):
    # Each skew is more than a tick, so a process often reports a tick that another has long run.
    running = [replicas.start(skew) for skew in (0.6, 0, -0.6)]
    for skew in (-0.6, 0, 0.3):
        replicas.wait_for_runs()
        running.append(replicas.start(skew))
        assert running.pop(0).terminate() == 0
    deployed = replicas.runs()
    assert [replica.output for replica in replicas.all if "ERROR" in replica.output] == []
    assert len({due for due, _, _ in deployed}) == len(deployed)

    for skew in (0.6, -0.3, 0):
        replicas.wait_for_runs()
        running.pop(0).kill()
        running.append(replicas.start(skew))
    replicas.wait_for_runs()
    replicas.stop()

    runs = replicas.runs()
    assert committed_ticks(template, name) == sorted({due for due, _, _ in runs})
    assert all(earlier[2] <= later[1] for earlier, later in pairwise(runs))
    # Only a kill between the end of a run and its commit repeats that run.
    assert len(runs) - len({due for due, _, _ in runs}) <= 3


def test_a_tick_whose_process_is_killed_runs_again_in_another(replicas, template, name):
    first, second = replicas.start(), replicas.start()
    replicas.hold.touch()
    due = first.expect(r"holding (\S+) False")[1]

    first.kill()

    second.expect(f"holding {due} True")
    replicas.hold.unlink()
    replicas.wait_for_runs()
    replicas.stop()
    assert float(due) in committed_ticks(template, name)


def test_a_process_that_is_told_to_stop_finishes_its_tick_and_no_other_starts_meanwhile(replicas, template, name):
    first, second = replicas.start(), replicas.start()
    replicas.hold.touch()
    first.expect("holding")

    first.signal(signal.SIGTERM)

    for _ in range(2):
        second.expect("is skipped: an earlier one has not finished")
    replicas.hold.unlink()
    assert first.wait() == 0
    replicas.wait_for_runs()
    replicas.stop()
    assert "holding" not in second.output
    assert committed_ticks(template, name) == [due for due, _, _ in replicas.runs()]


def test_a_process_that_loses_its_link_in_a_tick_commits_nothing_of_it(replicas, broker_url, proxy, template, name):
    link = proxy(broker_url)
    first, second = replicas.start(url=link.url), replicas.start()
    replicas.hold.touch()
    due = first.expect(r"holding (\S+) False")[1]

    link.cut()

    second.expect(f"holding {due} True")
    replicas.hold.unlink()
    first.expect("the broker has taken the message back")
    replicas.wait_for_runs()
    replicas.stop()
    assert float(due) in committed_ticks(template, name)


@pytest.mark.brokers("tcp")
@pytest.mark.parametrize("deliver", [True, False], ids=["commit arrives", "commit is lost"])
def test_no_tick_is_doubled_by_a_commit_that_gets_no_answer(broker_url, proxy, template, name, deliver):
    @scheduled(every=0.2)
    def poll(tick: Tick, jms: JmsTemplate):
        jms.send(name, f"{tick.due.timestamp()} first")
        jms.send(name, f"{tick.due.timestamp()} second")

    link = proxy(broker_url)
    settings = settings_at(link.url).with_overrides({"spring.application.name": name})
    with JmsApplication(poll, settings=settings) as app:
        for _ in range(3):
            reconnects = app.reconnects
            link.cut_on_commit(deliver=deliver)
            wait_until(lambda: app.reconnects > reconnects)  # noqa: B023
            handled = app.listeners["poll"].stats().handled
            wait_until(lambda: app.listeners["poll"].stats().handled > handled)  # noqa: B023

    assert len(committed_ticks(template, name)) >= 3
