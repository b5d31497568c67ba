"""An in-memory broker that stands in for one of an application's."""

from contextlib import ExitStack

from jmsframework import BrokerService, JmsApplication, Message, Settings, jms_listener
from jmsframework.client import detour
from jmsframework.config.sections import DEFAULT_BROKER, URL_KEY, key_of_broker


class StandIn:
    def __init__(self, name: str, service_name: str) -> None:
        self.name = name
        self.service = BrokerService(service_name, persistent=False)
        self.url = f"vm://{service_name}?create=false"
        #: From a subscriber, and not an interceptor, so that it never has a send that was rolled back.
        self.publications: list[Message] = []

        @jms_listener("topic://>", id="test-kit", ack="auto", broker=name)
        def record(message: Message) -> None:
            self.publications.append(message)

        urls = dict.fromkeys([URL_KEY, f"{key_of_broker(name)}.broker-url"], self.url)
        self.recorder = JmsApplication(record, settings=Settings.of(urls))
        self.template = self.recorder.templates[name]

    def start(self, undo: ExitStack) -> None:
        undo.enter_context(self.service)
        undo.enter_context(detour(self.url, None if self.name == DEFAULT_BROKER else self.name))
        undo.enter_context(self.recorder)
