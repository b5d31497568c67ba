"""ActiveMQ's conventions in destination names: composites, wildcards and virtual topics. For any thread."""

from functools import lru_cache

from jmsframework.model.destination import Destination, Topic, parse_destination
from jmsframework.model.errors import InvalidDestinationError

_MOST_PARTS = 1000


@lru_cache(maxsize=1024)
def split(destination: Destination) -> tuple[Destination, ...]:
    """The destinations that `a,b,topic://c?options` stands for."""
    names = dict.fromkeys(filter(None, map(str.strip, destination.name.partition("?")[0].split(","))))
    if not 0 < len(names) <= _MOST_PARTS:
        raise InvalidDestinationError(f"A destination must have from 1 to {_MOST_PARTS} names, and has {len(names)}.")
    # Only a composite has prefixes. In a single name, :// is just text.
    qualified = len(names) > 1
    parts = (parse_destination(name) if qualified and "://" in name else type(destination)(name) for name in names)
    return tuple(dict.fromkeys(parts))


def is_wildcard(destination: Destination) -> bool:
    """A virtual topic's consumer queue is a queue of its own, even where it names its topics by a wildcard."""
    segments = destination.name.split(".")
    return ("*" in segments or ">" in segments) and virtual_topic_of(destination) is None


def matches(pattern: Destination, destination: Destination) -> bool:
    """`*` stands for one segment, and `>` for all the rest, even if there is none."""
    if type(pattern) is not type(destination):
        return False
    wanted, segments = pattern.name.split("."), destination.name.split(".")
    if ">" in wanted:
        del wanted[wanted.index(">") :]
        del segments[len(wanted) :]
    return len(wanted) == len(segments) and all(
        want in ("*", have) for want, have in zip(wanted, segments, strict=True)
    )


def virtual_topic_of(queue: Destination) -> Topic | None:
    """`VirtualTopic.x` for the queue `Consumer.A.VirtualTopic.x`."""
    match queue.name.split(".", 3):
        case ["Consumer", group, "VirtualTopic", rest] if group not in ("*", ">") and queue.scheme == "queue":
            return Topic(f"VirtualTopic.{rest}")
    return None
