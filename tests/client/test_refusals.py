"""A broker that is full, or refuses one sender: the others go on."""

from concurrent.futures import ThreadPoolExecutor
from xml.etree.ElementTree import fromstring

import pytest

from jmsframework import ConnectionFactory, JmsError, MessageTooLargeError, jms_listener
from tests.support.activemq import ActiveMQ
from tests.support.brokers import application_at, bodies, template_at, unless_timed_out
from tests.support.waiting import TIMEOUT, wait_until


def make_small(broker):
    kahadb = broker.find("persistenceAdapter/kahaDB")
    kahadb.attrib |= {"journalMaxFileLength": "1mb", "cleanupInterval": "100", "checkpointInterval": "100"}
    usage = '<systemUsage><systemUsage><storeUsage><storeUsage limit="4 mb"/></storeUsage></systemUsage></systemUsage>'
    broker.insert(-1, fromstring(usage))


def test_a_full_store_blocks_neither_receives_nor_the_listener_that_drains_it():
    sent, drained = [], []

    @jms_listener("in", send_to="out")
    def relay(text: str):
        return text

    @jms_listener("bulk", auto_startup=False)
    def drain(body: bytes):
        drained.append(len(body))

    with ActiveMQ(scheduler=False, amend=make_small) as broker:
        app = application_at(broker.url, relay, drain, close_timeout="1s")
        with template_at(broker.url, send_timeout="500ms", close_timeout="100ms") as filler:

            def fill():
                if unless_timed_out(filler.send, "bulk", bytes(100_000)):
                    sent.append(True)
                return "Persistent store is Full" in broker.log

            wait_until(fill)
            assert filler.receive("bulk", timeout=TIMEOUT)  # while its own send blocks a link

        with app:
            app.template.send("in", "relayed", persistent=False)
            wait_until(lambda: app.listeners["relay"].stats().in_flight)
            app.listeners["drain"].start()

            assert app.template.receive_and_convert("out", str, timeout=TIMEOUT) == "relayed"
            wait_until(lambda: len(drained) >= len(sent) - 1)
            assert app.listeners["relay"].stats().failed == 0


@pytest.mark.brokers("embedded-tcp")
def test_the_loss_of_an_unconfirmed_send_is_raised_by_the_next_send_to_that_destination(broker_url, name, caplog):
    with template_at(f"{broker_url}?wireFormat.maxFrameSize=10000") as template:
        template.send(name, "confirmed, as the first is", persistent=False)
        template.send(name, "x" * 20_000, persistent=False)
        wait_until(lambda: "An unconfirmed message" in caplog.text)

        template.send(f"{name}.other", "unharmed", persistent=False)
        with pytest.raises(MessageTooLargeError, match=r"earlier unconfirmed message .* was lost, and this one"):
            template.send(name, "not sent", persistent=False)
        template.send(name, "sent", persistent=False)

        assert bodies(template, name) == ["confirmed, as the first is", "sent"]


@pytest.mark.brokers("tcp")
def test_a_refusal_that_names_no_command_reaches_its_sender_and_fails_no_other_transaction(broker_url, name):
    def commit_until_done():
        ids = template.send_all(name, ["x"] * 5)
        while refusals < 10:
            ids += template.send_all(name, ["x"] * 5)
        return ids

    refusals = 0
    with template_at(broker_url) as template, ThreadPoolExecutor() as threads:
        commits = threads.submit(commit_until_done)
        try:
            while refusals < 10:
                with ConnectionFactory(broker_url).create_connection() as owner:
                    vanishing = owner.create_session().create_temporary_queue()
                    template.send(vanishing, "confirmed, as the first is", persistent=False)
                with pytest.raises(JmsError):
                    wait_until(lambda queue=vanishing: not template.send(queue, "unconfirmed", persistent=False))
                refusals += 1
        finally:
            refusals = 10

        assert commits.result() == [message.message_id for message in template.browse(name)]
