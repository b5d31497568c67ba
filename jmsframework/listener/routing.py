"""Lets listeners for different payload classes share one queue. The message's type id picks the listener.

Selectors cannot do this: on ActiveMQ, a selector starves behind a few hundred messages that it does not want.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile

from jmsframework.client import Delivery, Subscription, parking_prefix
from jmsframework.concurrency.future import Future
from jmsframework.concurrency.waiting import Wait
from jmsframework.listener.config import ListenerConfig
from jmsframework.listener.handler import Handler
from jmsframework.listener.processor import MessageProcessor
from jmsframework.listener.workers import Worker
from jmsframework.messaging.conversion import TypeIds
from jmsframework.model.errors import ConfigurationError, ConversionError, MessageFormatError
from jmsframework.transport.url import UrlOptions


class Router:
    """The handlers of one subscription, which is mostly a single one. For any thread."""

    def __init__(self, handlers: Sequence[Handler], type_ids: TypeIds | None = None) -> None:
        self.handlers = handlers
        #: How the names of the queues begin on which its messages are parked.
        self.parking_prefix = ""
        self.name = "+".join(handler.config.id for handler in handlers)
        self.concurrency = max(handler.config.concurrency for handler in handlers)
        self.batch_size = max(handler.config.batch_size or 1 for handler in handlers)
        self.batch_wait = min(handler.config.batch_wait for handler in handlers)
        self._type_ids = type_ids
        self._by_class = {kind: handler for handler in handlers for kind in _classes_of(handler)}
        self._for_the_rest = next((handler for handler in handlers if not _classes_of(handler)), None)
        self._slots = {handler: _Slots(handler.config.concurrency) for handler in handlers}

    def progress(self) -> tuple[int, float]:
        """The totals so far of tries, and of the seconds that they took."""
        counters = [handler.counters for handler in self.handlers]
        parked = sum(handler.policy.counts["parked"] for handler in self.handlers)
        return parked + sum(each.handled + each.failed for each in counters), sum(
            each.handler_seconds for each in counters
        )

    def handler_for(self, delivery: Delivery) -> Handler:
        """Raises MessageFormatError if there is none."""
        if self._type_ids is None:
            return self.handlers[0]
        message = delivery.read()
        named = {self._by_class[kind] for kind in self._type_ids.named_by(message, self._by_class)}
        if len(named) == 1:
            return named.pop()
        if self._for_the_rest is not None and not named:
            return self._for_the_rest
        type_id, wanted = self._type_ids.id_of(message), ", ".join(kind.__name__ for kind in self._by_class)
        if type_id is None:
            problem = f"The message has no type id in its property {self._type_ids.property_name!r}"
        else:
            problem = f"The message's type id {type_id[:200]!r} is {'ambiguous' if named else 'unknown'}"
        raise ConversionError(
            f"{problem}. The listeners on this queue take {wanted}. Map the id in "
            "spring.jms.converter.type-id-mappings, or add a listener for Message to take the rest."
        )

    def handler_to_blame(self, delivery: Delivery) -> Handler:
        """The first one answers for the messages that are nobody's."""
        with suppress(MessageFormatError):
            return self.handler_for(delivery)
        return self.handlers[0]

    def group_for(self, delivery: Delivery) -> str | None:
        """A listener with a concurrency of 1 keeps its order among more workers, since its messages form a group."""
        config = self.handler_to_blame(delivery).config
        # A group has one message in flight, which would leave a batch no second one.
        return f"listener {config.id}" if config.concurrency == 1 and config.batch_size is None else None

    async def route(
        self,
        deliveries: list[Delivery],
        worker: Worker,
        processors: Mapping[Handler, MessageProcessor],
        subscription: Subscription,
        wait: Wait,
    ) -> None:
        """Process the first message, and those right behind it that belong in its batch. The others go back."""
        first = deliveries[0]
        try:
            handler = self.handler_for(first)
        except MessageFormatError as error:
            subscription.queue.put_back(deliveries[1:])
            del deliveries[1:]
            await processors[self.handlers[0]].refuse(first, first.read(), error)
            return
        behind = deliveries[1 : handler.config.batch_size or 1]
        size = 1 + sum(1 for _ in takewhile(lambda each: self._is_for(handler, each), behind))
        subscription.queue.put_back(deliveries[size:])
        del deliveries[size:]
        slots = self._slots[handler]
        await wait(slots.acquire())
        worker.releases.append(slots.release)
        try:
            await processors[handler].process(deliveries, worker)
        finally:
            worker.release()

    def _is_for(self, handler: Handler, delivery: Delivery) -> bool:
        with suppress(MessageFormatError):
            return self.handler_for(delivery) is handler
        return False


class _Slots:
    """Holds a handler to its own concurrency, when the workers that it shares are more."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    def acquire(self) -> Future[None]:
        with self._lock:
            self._free -= 1
            if self._free >= 0:
                return Future.of(None)
            self._waiting.append(turn := Future[None]())
            return turn

    def release(self) -> None:
        with self._lock:
            self._free += 1
            turn = self._waiting.popleft() if self._waiting else None
        if turn is not None:
            turn.succeed(None)


def make_routers(handlers: Iterable[Handler], type_ids: TypeIds | None, owner: str | None) -> list[Router]:
    """One for each subscription that is needed. `owner` is the application's client id or name."""
    by_source: defaultdict[object, list[Handler]] = defaultdict(list)
    for handler in handlers:
        config = handler.config
        by_source[handler if config.destination.is_topic else _source_of(config)].append(handler)
        if type_ids is not None:
            type_ids.register(_classes_of(handler))
    routers = []
    for rivals in by_source.values():
        payloads = {frozenset(_classes_of(handler)) for handler in rivals}
        if type_ids is None:
            _refuse_guessing(rivals, payloads)
        if type_ids is None or len(payloads) == 1:
            routers += [Router([handler]) for handler in rivals]  # they compete for messages, as in JMS
        else:
            _check_can_share(rivals)
            routers.append(Router(rivals, type_ids))
    taken = set[str]()
    for router in routers:
        router.parking_prefix = choose_parking_prefix(router.handlers[0].config, owner, taken)
        taken.add(router.parking_prefix)
    return routers


def choose_parking_prefix(config: ListenerConfig, owner: str | None, taken: set[str]) -> str:
    """It must stay the same through a deploy, so a listener's id is part of it only where nothing else will do."""
    source = config.destination.name.partition("?")[0]
    if config.destination.is_topic:
        return parking_prefix(source, owner, config.subscription or config.id)
    prefix = parking_prefix(source, config.selector)
    return parking_prefix(source, config.selector, config.id) if prefix in taken else prefix


def _source_of(config: ListenerConfig) -> object:
    """Equal for listeners that would get each other's messages. Of the options after a name, only a selector counts."""
    name, _, query = config.destination.name.partition("?")
    return name, config.selector, UrlOptions(query).text("consumer.selector")


def _classes_of(handler: Handler) -> tuple[type, ...]:
    return TypeIds.classes_in(handler.binding.payload_type)


def _names(handlers: Iterable[Handler]) -> str:
    return " and ".join(repr(handler.config.id) for handler in handlers)


def _refuse_guessing(rivals: list[Handler], payloads: set[frozenset[type]]) -> None:
    if len(payloads - {frozenset()}) > 1:
        raise ConfigurationError(
            f"The listeners {_names(rivals)} take different classes from {rivals[0].config.destination}, and each "
            "would get the others' messages. Set spring.jms.converter.type-id-property, here and in the senders."
        )


def _check_can_share(rivals: list[Handler]) -> None:
    sharing = f"share a consumer of {rivals[0].config.destination}"
    for option in ("destination", "auto_startup", "rate_limit"):
        if len({getattr(handler.config, option) for handler in rivals}) > 1:
            raise ConfigurationError(f"The listeners {_names(rivals)} {sharing}. Give them the same {option}.")
    takers: defaultdict[str | type, list[Handler]] = defaultdict(list)
    for handler in rivals:
        for kind in _classes_of(handler) or ("the rest",):
            takers[kind].append(handler)
    for taken, handlers in takers.items():
        if len(handlers) > 1:
            raise ConfigurationError(
                f"The listeners {_names(handlers)} {sharing}, and each would take "
                f"{getattr(taken, '__name__', taken)}. Keep one of them, and raise its concurrency."
            )
