"""A loop of receives keeps its consumer between calls, which must keep nothing from others."""

import subprocess
import sys

import pytest

from jmsframework import AsyncJmsTemplate, ConversionError
from tests.support.brokers import bodies, queue_statistics, template_at
from tests.support.waiting import wait_until

# A busy machine may interrupt a loop several times before it has run long enough to read ahead.
BACKLOG = 8000


def test_two_loops_share_a_queue_in_turns(broker_url, template, name):
    template.send_all(name, range(40))
    with template_at(broker_url) as other:
        taken = [each.receive_and_convert(name, int) for _ in range(15) for each in (template, other)]

    assert taken == list(range(30))
    assert bodies(template, name) == [str(number) for number in range(30, 40)]


@pytest.mark.brokers("openwire")
def test_the_consumer_goes_once_the_loop_is_over(broker_url, template, name):
    template.send_all(name, range(20))
    with template_at(broker_url) as looping:
        assert [looping.receive_and_convert(name, int) for _ in range(20)] == list(range(20))

        wait_until(lambda: queue_statistics(template, name)["consumerCount"] == 0)
        assert queue_statistics(template, name)["size"] == 0


@pytest.mark.brokers("openwire")
def test_a_loop_leaves_its_message_groups_to_others(broker_url, template, name):
    template.send_all(name, range(6), group="one")
    with template_at(broker_url) as other:
        assert [template.receive_and_convert(name, int) for _ in range(5)] == list(range(5))

        assert other.receive_and_convert(name, int, timeout=5) == 5


def read_ahead(template, name):
    """Receive in a tight loop until the broker has dispatched more than was asked for. Gives how many were taken."""
    for taken in range(100, BACKLOG - 100, 100):
        assert [template.receive_and_convert(name, int) for _ in range(100)] == list(range(taken - 100, taken))
        if taken > 1000 and queue_statistics(template, name)["inflightCount"] > 1:
            return taken
    raise AssertionError("It never read ahead.")


@pytest.mark.brokers("activemq-tcp")
def test_what_a_tight_loop_has_read_ahead_is_next_for_another_consumer(template, name):
    template.send_all(name, range(BACKLOG))
    with template.transaction():
        template.receive(f"{name}.other", timeout=0)  # so that the connection for transactions is up
    taken = read_ahead(template, name)

    with template.transaction():
        assert template.receive_and_convert(name, int, timeout=0) == taken


@pytest.mark.brokers("activemq-tcp")
def test_a_tight_loop_that_pauses_gives_all_back_in_order_and_unmarked(broker_url, template, name):
    template.send_all(name, range(BACKLOG))
    taken = read_ahead(template, name)

    wait_until(lambda: queue_statistics(template, name)["consumerCount"] == 0)
    messages = [template.receive(name, timeout=0) for _ in range(50)]

    assert [(each.body, each.redelivered) for each in messages] == [(str(taken + n), False) for n in range(50)]


@pytest.mark.brokers("activemq-tcp")
def test_receives_with_a_selector_leave_the_rest_in_order(template, name):
    with template.transaction():
        for number in range(2200):
            template.send(name, number, properties={"late": number >= 1100 and number % 2 == 1})
    taken = [template.receive_and_convert(name, int, selector="NOT late") for _ in range(1100)]
    with pytest.raises(ConversionError):
        template.receive_and_convert(name, dict, selector="NOT late")

    assert taken + [template.receive_and_convert(name, int) for _ in range(40)] == list(range(1140))


@pytest.mark.brokers("activemq-tcp")
def test_a_message_that_does_not_convert_stays_first_after_a_tight_loop(template, name):
    template.send_all(name, [*range(1050), "no number", *range(100)])
    assert [template.receive_and_convert(name, int) for _ in range(1050)] == list(range(1050))

    for _ in range(3):
        with pytest.raises(ConversionError):
            template.receive_and_convert(name, int)


@pytest.mark.brokers("tcp")
async def test_a_tight_loop_that_does_not_wait_ends_only_when_the_queue_is_empty(broker_url, template, name):
    template.send_all(name, range(1100))
    async with AsyncJmsTemplate.from_url(broker_url) as jms:
        taken = []
        while (number := await jms.receive_and_convert(name, int, timeout=0)) is not None:
            taken.append(number)

    assert taken == list(range(1100))


_LOOP = """
import multiprocessing, sys
from jmsframework import JmsTemplate

def take_five():
    for _ in range(5):
        template.receive(sys.argv[2])

template = JmsTemplate.from_url(sys.argv[1])
take_five()
child = multiprocessing.get_context("fork").Process(target=take_five)
child.start()
child.join()
take_five()
"""


@pytest.mark.brokers("tcp")
@pytest.mark.usefixtures("plain_python")
def test_a_process_that_ends_right_after_its_loop_has_consumed_all_that_it_got(broker_url, template, name):
    template.send_all(name, range(16))

    subprocess.run([sys.executable, "-c", _LOOP, broker_url, name], check=True, timeout=60)

    assert bodies(template, name) == ["15"]
