"""Knows the destinations whose sends need no Response in a transaction. For the I/O thread, but for `covers`.

The first send to a destination asks for a Response, so that a refusal is blamed on the right sender.

Before a queue's ProducerAcks are counted, a trial must show that a send earns exactly one. ActiveMQ may forward a
queue's messages to several others, and the acks of one that has room would make up for those that a full one owes.
"""

import time
from collections.abc import Iterable
from functools import partial

from jmsframework.client.link.channel import Channel
from jmsframework.client.sending.trials import Trials
from jmsframework.concurrency.future import Future, drive
from jmsframework.model.destination import Destination, Queue
from jmsframework.wire.commands import WireMessage

#: How many destinations a connection remembers anything about.
MOST_DESTINATIONS = 10_000
#: After trouble with a destination, sends to it ask for Responses for this long.
DISTRUST_SECONDS = 60.0


class Trust:
    def __init__(self, trials: Trials) -> None:
        self._count_acks = trials.count_acks
        self._accepted: set[str] = set()
        self._forwarding: set[str] = set()
        self._troubled_until: dict[str, float] = {}
        # By queue. One that is done has shown that the queue's acks can be counted.
        self._trials: dict[str, Future[None]] = {}

    def covers(self, message: WireMessage) -> bool:
        destination = message.destination
        is_sound = not (self._troubled_until and self.is_troubled(destination))
        return is_sound and key_of(destination) in self._accepted and not message.may_be_scheduled()

    def is_troubled(self, destination: Destination) -> bool:
        return self._troubled_until.get(key_of(destination), 0) > time.monotonic()

    def may_be_copied(self, destination: Destination) -> bool:
        """Whether the broker forwards its messages to several queues, as far as its name or a trial shows."""
        name = destination.name
        if destination.is_topic:
            return "," in name or "virtual" in name.lower()
        return "," in name or name in self._forwarding

    def note_accepted(self, destination: Destination) -> None:
        if not (destination.is_temporary or "," in (key := key_of(destination)) or key in self._forwarding):
            if len(self._accepted) >= MOST_DESTINATIONS:
                self._accepted, self._trials = set(), {}
            self._accepted.add(key)

    def note_trouble(self, keys: Iterable[str], seconds: float = DISTRUST_SECONDS) -> None:
        """Have sends to these destinations ask for Responses for a while."""
        now = time.monotonic()
        until = {key: at for key, at in self._troubled_until.items() if at > now}
        self._troubled_until = until | {key: max(until.get(key, 0), now + seconds) for key in keys}

    def note_forwarding(self, queue: str) -> None:
        self._forwarding.add(queue)
        self._accepted.discard(queue)

    def reset(self) -> None:
        """The next link may be to another broker. Only the troubles still count."""
        self._accepted, self._forwarding, self._trials = set(), set(), {}

    def has_passed_trial(self, queue: Destination) -> bool:
        return (trial := self._trials.get(queue.name)) is not None and trial.done

    def trial_for(self, channel: Channel, sample: WireMessage) -> Future[None]:
        """Once this has succeeded, the message's queue has passed, or is no longer covered."""
        if (trial := self._trials.get(queue := sample.destination.name)) is None:
            trial = self._trials[queue] = Future()
            counted = drive(self._count_acks(channel, sample))
            counted.on_done(lambda: self._judge(channel, queue, 0 if counted.error else counted.result()))
            counted.on_done(partial(trial.succeed, None))
        return trial

    def _judge(self, channel: Channel, queue: str, acks: int) -> None:
        if acks != 1 and channel.is_open:
            self._trials.pop(queue, None)
            if acks:
                self.note_forwarding(queue)
            else:
                self.note_trouble([queue])


def key_of(destination: Destination) -> str:
    """It hashes much faster than a Destination."""
    return destination.name if type(destination) is Queue else f"topic://{destination.name}"
