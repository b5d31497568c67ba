"""Short ways to reach a broker at a URL, and to see what it holds."""

from contextlib import suppress

from jmsframework import JmsApplication, JmsTemplate, JmsTimeoutError, Queue, Settings, jms_listener
from jmsframework.admin.statistics import read_statistics
from tests.support.running_broker import RunningBroker

#: A `small.*` queue lets this in, and is then full.
FILLER = "x" * 70_000


def settings_at(url, **activemq):
    """Keywords are keys under `spring.activemq`."""
    return Settings.of({"spring": {"activemq": {"broker-url": url, **activemq}, "application": {"name": "test"}}})


def template_at(url, **activemq):
    return JmsTemplate.from_settings(settings_at(url, **activemq))


def application_at(url, *listeners, client_id=None, **activemq):
    settings = settings_at(url, **activemq).with_overrides({"spring.jms.client-id": client_id})
    return JmsApplication(*listeners, settings=settings)


def collector(destination, **options):
    """A listener, and the list of the texts that it is given."""
    texts = []

    @jms_listener(destination, **options)
    def collect(text: str):
        texts.append(text)

    return collect, texts


def unless_timed_out(send, *arguments):
    """A short send time-out may also pass on a busy machine, or while a broker warms up."""
    with suppress(JmsTimeoutError):
        return send(*arguments)


def bodies(template, queue):
    return [message.body for message in template.browse(queue)]


def queue_statistics(template, queue):
    """Over OpenWire only, since the answer is a MapMessage."""
    if RunningBroker.is_artemis_in_use:
        (figures,) = (each for each in read_statistics(template).destinations if each.destination == Queue(queue))
        return {"size": figures.depth, "consumerCount": figures.consumers}
    return template.send_and_receive(f"ActiveMQ.Statistics.Destination.{queue}", "", persistent=False).body
