"""A passing lack of descriptors or threads, and logging handlers that send."""

import logging

import pytest

from jmsframework import ConnectionFactory, Message, Retry, jms_listener
from tests.support.brokers import application_at, bodies, template_at
from tests.support.dead_letters import dead_letters
from tests.support.processes import python_script
from tests.support.waiting import TIMEOUT, wait_until

pytestmark = pytest.mark.brokers("embedded-tcp")

SHORTAGE = """
    import contextlib, os, resource, sys, threading
    from jmsframework import JmsApplication, JmsError, JmsTemplate, Settings, jms_listener
    from tests.support.waiting import wait_until

    @contextlib.contextmanager
    def no_descriptors():
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        yield
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    @contextlib.contextmanager
    def no_threads():
        usual = threading.stack_size(2**60)  # no system has room for such a stack
        yield
        threading.stack_size(usual)

    def plain(text: str):
        print("handled", text)

    async def awaited(text: str):
        print("handled", text)

    url, lack = sys.argv[1], globals()[sys.argv[2]]
    JmsTemplate.from_url(url).close()
    template = JmsTemplate.from_url(url)
    with lack():
        try:
            template.send("nowhere", "")
        except JmsError as error:
            print("raised", error)
    template.send("orders", "first")

    listeners = jms_listener("orders")(awaited), jms_listener("invoices")(plain)
    with JmsApplication(*listeners, settings=Settings.of({"spring.activemq.broker-url": url})) as app:
        with lack():
            print("lacking")
            wait_until(lambda: app.health().status != "UP")
            print("reported", app.health().problem)
            input()
        wait_until(lambda: [each.stats().handled for each in app.listeners.values()] == [2, 1])
        wait_until(lambda: app.health().status == "UP")
"""


@pytest.mark.parametrize("lack", ["no_descriptors", "no_threads"])
def test_a_lack_is_reported_and_all_goes_on_once_it_is_over(link, template, lack):
    with python_script(SHORTAGE, link.url, lack) as process:
        process.expect("^raised .*out of threads or file descriptors")
        process.expect("^lacking")
        if lack == "no_descriptors":
            link.cut()
        template.send("orders", "second")
        template.send("invoices", "third")
        process.expect("^reported")
        process.write_line("over")

        assert process.wait() == 0, process.output

    assert {"handled first", "handled second", "handled third"} <= set(process.lines)


class ToQueue(logging.Handler):
    def __init__(self, template):
        super().__init__(logging.WARNING)
        self.template = template

    def emit(self, record):
        self.template.send("logs", record.getMessage())


@pytest.fixture
def logging_template(link, stack):
    """It sends the framework's warnings, over the link that they are about."""
    template = stack.enter_context(template_at(link.url))
    logging.getLogger("jmsframework").addHandler(handler := ToQueue(template))
    stack.callback(logging.getLogger("jmsframework").removeHandler, handler)
    return template


def test_a_logging_handler_can_send_the_news_of_its_own_lost_link(link, logging_template, template, name):
    logging_template.send(name, "first")
    link.cut()

    assert "Reconnecting" in template.receive("logs", timeout=TIMEOUT).body
    logging_template.send(name, "second")
    assert bodies(template, name) == ["first", "second"]


def test_the_log_of_a_failure_is_not_rolled_back_with_that_failure(link, logging_template, template, name):
    @jms_listener(name, retry=Retry(max_redeliveries=1, initial_delay=0))
    def fail(text: str):
        raise KeyError

    with application_at(link.url, fail):
        template.send(name, "order")
        wait_until(lambda: len(bodies(template, "logs")) == 2)

    assert [("failed on try 1" in line, "gave up" in line) for line in bodies(template, "logs")] == [(1, 0), (0, 1)]


@pytest.mark.parametrize("api", ["jms_listener", "JMS API"])
def test_a_logging_handler_that_raises_changes_nothing(
    broker_url, logging_template, template, name, stack, api, capsys
):
    calls, url = [], f"{broker_url}?jms.redeliveryPolicy.maximumRedeliveries=0"

    def handle(message: Message):
        calls.append(message.body)
        if message.body == "bad":
            raise KeyError

    logging_template.close()
    template.send_all(name, ["bad", "good"])
    if api == "jms_listener":
        stack.enter_context(application_at(url, jms_listener(name)(handle)))
    else:
        connection = stack.enter_context(ConnectionFactory(url).create_connection())
        connection.create_session().create_consumer(name).set_message_listener(handle)
        connection.start()
    wait_until(lambda: "good" in calls)

    assert calls == ["bad", "good"]
    assert [letter.body for letter in dead_letters(template, name)] == ["bad"]
    assert "The template is closed" in capsys.readouterr().err
