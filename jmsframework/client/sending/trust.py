"""Knows the destinations whose sends need no Response in a transaction. For the I/O thread, but for `covers`.

The first send to a destination asks for a Response, so that a refusal is blamed on the right sender.

Before a queue's ProducerAcks are counted, a trial must show that a send earns exactly one. ActiveMQ may forward a
queue's messages to several others, and the acks of one that has room would make up for those that a full one owes.
"""

import math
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
        self._trusted_from: dict[str, float] = {}
        # By queue. One that is done has shown that the queue's acks can be counted.
        self._trials: dict[str, Future[None]] = {}

    def covers(self, message: WireMessage) -> bool:
        since = self._trusted_from.get(key_of(message.destination), math.inf)
        return since <= time.monotonic() and not message.may_be_scheduled()

    def may_be_copied(self, destination: Destination) -> bool:
        """Whether the broker may forward its messages to several queues. Any topic can be a virtual one."""
        if destination.is_topic:
            return not destination.is_temporary
        return "," in destination.name or self._trusted_from.get(destination.name) == math.inf

    def note_accepted(self, destination: Destination) -> None:
        if (key := key_of(destination)) not in self._trusted_from and not (destination.is_temporary or "," in key):
            if len(self._trusted_from) >= MOST_DESTINATIONS:
                self._trusted_from, self._trials = {}, {}
            self._trusted_from[key] = 0

    def withdraw(self, keys: Iterable[str], seconds: float = DISTRUST_SECONDS) -> None:
        """Have sends to these destinations ask for Responses for a while."""
        for key in keys:
            self._trusted_from[key] = max(self._trusted_from.get(key, 0), time.monotonic() + seconds)

    def reset(self) -> None:
        """The next link may be to another broker. Only the recent troubles still count."""
        self._trials = {}
        self._trusted_from = {key: at for key, at in self._trusted_from.items() if time.monotonic() < at < math.inf}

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
            self.withdraw([queue], math.inf if acks else DISTRUST_SECONDS)


def key_of(destination: Destination) -> str:
    """It hashes much faster than a Destination."""
    return destination.name if type(destination) is Queue else f"topic://{destination.name}"
