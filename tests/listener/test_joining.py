"""Which sends are part of a handler's transaction, and what a forward keeps."""

import asyncio
from contextlib import contextmanager, suppress

import pytest

from jmsframework import (
    AsyncJmsTemplate,
    BrokerService,
    Interceptor,
    JmsApplication,
    JmsTemplate,
    Message,
    Retry,
    jms_listener,
)
from tests.support.brokers import application_at, bodies, template_at
from tests.support.dead_letters import dead_letters
from tests.support.waiting import TIMEOUT, wait_until

pytestmark = pytest.mark.brokers("vm")


def fails_twice(queue, work, handler_kind=lambda function: function):
    """A listener that does this work on each of its three tries."""

    @jms_listener(queue, id="worker", retry=Retry(initial_delay=0))
    @handler_kind
    def handle(message: Message):
        work(f"try {message.delivery_count}")
        if message.delivery_count < 3:
            raise KeyError

    return handle


def run_once(app, queue):
    with app:
        app.template.send(queue, "order")
        wait_until(lambda: app.listeners["worker"].stats().handled)


EVERY_TRY, LAST_TRY = ["try 1", "try 2", "try 3"], ["try 3"]


@pytest.mark.brokers("vm", "embedded-tcp")
def test_a_template_of_its_own_joins_unless_the_send_is_outside_the_transaction(settings, template, name, handler_kind):
    def work(text):
        template.send("before", text)
        with template.outside_transaction():
            template.send("outside", text)
            with suppress(KeyError), template.transaction():
                template.send("outside", "in a transaction of its own, which fails")
                raise KeyError
        template.send_all("after", [text])

    run_once(JmsApplication(fails_twice(name, work, handler_kind), settings=settings), name)

    assert [bodies(template, queue) for queue in ("before", "outside", "after")] == [LAST_TRY, EVERY_TRY, LAST_TRY]


def test_an_async_template_of_its_own_joins_from_child_tasks_and_threads(settings, template, name):
    own = AsyncJmsTemplate.from_settings(settings)

    @jms_listener(name, id="worker", retry=Retry(initial_delay=0))
    async def handle(message: Message):
        text = f"try {message.delivery_count}"
        await asyncio.gather(own.send("task", text), asyncio.to_thread(template.send, "thread", text))
        async with own.outside_transaction():
            await own.send("outside", text)
        if message.delivery_count < 3:
            raise KeyError
        await own.close()

    run_once(JmsApplication(handle, settings=settings), name)

    assert [bodies(template, queue) for queue in ("task", "thread", "outside")] == [LAST_TRY, LAST_TRY, EVERY_TRY]


@pytest.mark.brokers("embedded-tcp")
def test_only_a_template_for_the_same_broker_and_user_joins(broker_url, name):
    def work(text):
        for queue, each in templates.items():
            each.send(queue, text)

    with (
        BrokerService(f"{name}-other", persistent=False),
        template_at(f"failover:({broker_url.replace('127.0.0.1', 'localhost')})?timeout=9000", user="ann") as respelt,
        template_at(broker_url, user="bob") as other_user,
        JmsTemplate.from_url(f"vm://{name}-other", "ann") as other_broker,
    ):
        templates = {"respelt": respelt, "other.user": other_user, "other.broker": other_broker}
        run_once(application_at(broker_url, fails_twice(name, work), user="ann"), name)

        assert [bodies(each, queue) for queue, each in templates.items()] == [LAST_TRY, EVERY_TRY, EVERY_TRY]


def test_an_interceptor_that_swallows_the_exception_commits_nothing(settings, template, name, handler_kind):
    class Swallowing(Interceptor):
        @contextmanager
        def handling(self, listener_id, messages):
            with suppress(KeyError):
                yield

    @jms_listener(name, retry=Retry(max_redeliveries=0))
    @handler_kind
    def handle(text: str):
        template.send("invoices", "the first half")
        raise KeyError("before the second half")

    with JmsApplication(handle, Swallowing(), settings=settings):
        template.send(name, "order")
        [letter] = dead_letters(template, name)

    assert "KeyError" in letter.properties["dlqDeliveryFailureCause"]
    assert bodies(template, "invoices") == []


@pytest.mark.brokers("vm", "activemq-tcp")
def test_a_forward_keeps_its_expiry_unless_it_is_given_a_time_to_live(settings, template, name):
    @jms_listener(name, send_to=f"{name}.out")
    def forward(message: Message, jms: JmsTemplate):
        jms.send(f"{name}.out", message)
        jms.send(f"{name}.out", message, time_to_live=0)
        return message

    template.send(name, "offer", time_to_live=600)
    [original] = template.browse(name)
    with JmsApplication(forward, settings=settings.with_overrides({"spring.jms.template.time-to-live": "1d"})):
        forwards = [template.receive(f"{name}.out", timeout=TIMEOUT) for _ in range(3)]

    assert [each.expiration for each in forwards] == [original.expiration, 0, original.expiration]
