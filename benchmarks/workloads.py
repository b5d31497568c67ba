"""What is compared with what."""

from dataclasses import dataclass, field
from typing import Any, Literal

Target = Literal["queue", "64 queues", "virtual topic", "durable topic"]
Backlog = Literal["events", "traced events", "emoji", "Java maps", "dead letters"]


@dataclass(eq=False)
class Entry:
    """One way of doing a workload. `count` is sized so that a run with 1 KiB messages takes about a second."""

    label: str
    contender: str
    method: str
    count: int
    on_embedded_broker: bool = False
    over_stomp: bool = False
    #: By the size of the messages.
    runs: dict[int, list[dict]] = field(default_factory=dict)

    @property
    def is_ours(self) -> bool:
        return self.contender.startswith("ours")


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    entries: list[Entry]
    #: What waits to be consumed when it starts.
    backlog: Backlog | None = None
    #: Where its messages go, and stay.
    target: Target | None = None
    has_database: bool = False

    @property
    def has_peer(self) -> bool:
        return not all(entry.is_ours for entry in self.entries)


def _ours(method: str, count: int, how: str = "") -> Entry:
    return Entry(f"jmsframework{how and ', '}{how}", "ours", method, count, over_stomp="STOMP" in how)


def _embedded(method: str, count: int) -> Entry:
    return Entry("jmsframework, embedded broker", "ours", method, count, on_embedded_broker=True)


def _python(peer: str, how: str, method: str, count: int) -> Entry:
    contender = peer.lower().replace(".", "_")
    return Entry(f"{peer}{how and ', '}{how}", contender, method, count, over_stomp=True)


def _java(label: str, method: str, count: int) -> Entry:
    return Entry(label, "spring", method, count)


def _callers(name: str, title: str, target: Target, count: int, suffix: str = "") -> Workload:
    entries = [
        _ours(f"concurrent_tasks{suffix}", 3 * count, "tasks"),
        _java("Spring, one connection", f"concurrent_shared{suffix}", count),
        _java("Spring, 64 connections", f"concurrent_own{suffix}", count),
    ]
    return Workload(name, title, entries, target=target)


def _batches(name: str, title: str, target: Target, count: int) -> Workload:
    return Workload(name, title, [_ours("batches", count), _java("Java", "batches", count)], target=target)


def _consuming(name: str, title: str, *entries: Entry, target: Target | None = None) -> Workload:
    return Workload(name, title, list(entries), backlog="events", target=target)


def _unmatched(name: str, title: str, method: str, count: int, **options: Any) -> Workload:
    return Workload(name, title, [Entry("jmsframework", "ours_unmatched", method, count)], **options)


WORKLOADS = [
    _consuming(
        "drain",
        "Drain a backlog into one listener",
        _ours("drain_async", 30_000, "async def"),
        _ours("drain_def", 30_000, "def"),
        _embedded("drain_async", 30_000),
        _python("stomp.py", "one ack in 100", "drain_cumulative", 30_000),
        _java("Spring, transacted", "drain_transacted", 3_000),
        _java("Spring, client ack", "drain_client_ack", 30_000),
        _java("Spring, one ack in 100", "drain_batched_acks", 30_000),
        _python("FastStream", "", "drain", 2_000),
    ),
    _consuming(
        "relay",
        "A transacted listener that sends one for each",
        _ours("relay", 10_000),
        _java("Spring", "relay", 2_000),
        target="queue",
    ),
    _consuming(
        "relay-64",
        "The same at concurrency 64",
        _ours("relay_64", 10_000, "async def"),
        _java("Spring, 8 connections", "relay_64", 4_000),
        target="queue",
    ),
    _consuming(
        "relay-virtual",
        "The same at concurrency 1, to a virtual topic",
        _ours("relay", 6_000),
        _java("Spring", "relay", 2_000),
        target="virtual topic",
    ),
    Workload(
        "concurrent",
        "64 callers, each send confirmed",
        [
            _ours("concurrent_tasks", 12_800, "tasks"),
            _ours("concurrent_threads", 12_800, "threads"),
            _embedded("concurrent_tasks", 12_800),
            _python("stomp.py", "64 connections", "concurrent_own", 3_200),
            _java("Spring, one connection", "concurrent_shared", 3_200),
            _java("Spring, 64 connections", "concurrent_own", 3_200),
            _python("FastStream", "64 connections", "concurrent_own", 3_200),
        ],
        target="queue",
    ),
    _callers("concurrent-queues", "64 callers over 64 queues", "64 queues", 3_200),
    _callers("concurrent-reply-to", "64 callers, with reply_to", "queue", 3_200, "_reply_to"),
    _callers("concurrent-virtual", "64 callers to a virtual topic", "virtual topic", 1_920),
    _callers("concurrent-durable", "64 callers to a durable topic", "durable topic", 3_200),
    Workload(
        "single",
        "One confirmed send at a time",
        [
            _ours("single", 2_000),
            _embedded("single", 2_000),
            _python("stomp.py", "", "single", 2_000),
            _java("Spring", "single", 2_000),
            _python("FastStream", "", "single", 2_000),
        ],
        target="queue",
    ),
    Workload(
        "batches",
        "`send_all` to a queue",
        [
            _ours("batches", 20_000),
            _java("Java", "batches", 20_000),
            _python("stomp.py", "", "batches", 20_000),
            _python("FastStream", "", "batches", 10_000),
        ],
        target="queue",
    ),
    _batches("batches-virtual", "`send_all` to a virtual topic", "virtual topic", 10_000),
    _batches("batches-durable", "`send_all` to a durable topic", "durable topic", 20_000),
    Workload(
        "non-persistent",
        "Non-persistent sends",
        [
            _ours("non_persistent", 30_000),
            _python("stomp.py", "", "non_persistent", 30_000),
            _python("FastStream", "", "non_persistent", 10_000),
        ],
        target="queue",
    ),
    Workload(
        "request", "Request and reply, one at a time", [_ours("request", 1_500), _java("Spring", "request", 1_500)]
    ),
    _consuming(
        "jms-receive", "The JMS API's `receive`", _ours("jms_receive", 20_000), _java("Java", "jms_receive", 20_000)
    ),
    _consuming(
        "jms-listener",
        "The JMS API's message listener",
        _ours("jms_message_listener", 20_000),
        _java("Java", "jms_listener", 20_000),
    ),
    _consuming(
        "receive",
        "`template.receive` in a loop",
        _ours("receive", 10_000),
        _java("Spring, prefetch 1", "receive", 10_000),
    ),
    _consuming(
        "stomp-drain",
        "Drain over STOMP",
        _ours("drain_def", 15_000, "STOMP"),
        _python("stomp.py", "an ack for each", "drain_each", 15_000),
        _python("stomp.py", "one ack in 100", "drain_cumulative", 15_000),
    ),
    _consuming(
        "stomp-drain-wide",
        "The same with stomp.py's prefetch of 1,000",
        _ours("drain_wide", 15_000, "STOMP"),
        _python("stomp.py", "one ack in 100", "drain_cumulative", 15_000),
    ),
    Workload(
        "stomp-batches",
        "`send_all` over STOMP",
        [_ours("batches", 10_000, "STOMP"), _python("stomp.py", "", "batches", 10_000)],
        target="queue",
    ),
    _unmatched("drain-plain", "Drain into a `def`, to compare the next four with", "drain", 30_000, backlog="events"),
    _unmatched("drain-emoji", "Drain text that is dense with emoji", "drain", 15_000, backlog="emoji"),
    _unmatched("drain-objects", "Drain ObjectMessages, each a map of 20", "drain_maps", 2_500, backlog="Java maps"),
    _unmatched("drain-tracing", "Drain with tracing on", "drain_traced", 10_000, backlog="traced events"),
    _unmatched("drain-metrics", "Drain with metrics on", "drain_with_metrics", 25_000, backlog="events"),
    _unmatched("receive-all", "`jms receive --all`", "receive_all", 50_000, backlog="events"),
    _unmatched("replay-all", "`jms dlq replay --all`", "replay_all", 10_000, backlog="dead letters", target="queue"),
    _unmatched("outbox", "The outbox to a queue", "relay_outbox", 5_000, target="queue", has_database=True),
    _unmatched(
        "outbox-virtual",
        "The outbox to a virtual topic",
        "relay_outbox",
        5_000,
        target="virtual topic",
        has_database=True,
    ),
]
