"""A loop of receives keeps its consumer between calls, which must keep nothing from others."""

import subprocess
import sys

import pytest

from tests.support.brokers import bodies, queue_statistics, template_at
from tests.support.waiting import wait_until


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
def test_a_process_that_ends_right_after_its_loop_has_consumed_all_that_it_got(broker_url, template, name):
    template.send_all(name, range(16))

    subprocess.run([sys.executable, "-c", _LOOP, broker_url, name], check=True, timeout=60)

    assert bodies(template, name) == ["15"]
