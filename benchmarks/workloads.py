"""What is compared with what."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Entry:
    """One way of doing a workload. `count` is sized so that a run takes a second or two."""

    label: str
    contender: str
    method: str
    count: int
    on_embedded_broker: bool = False
    runs: list[dict] = field(default_factory=list)


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    entries: list[Entry]
    #: Which contenders set the bar, and how many times the best of them we must reach.
    judged_against: tuple[str, ...]
    target: float


def _embedded(method: str, count: int) -> Entry:
    return Entry("jmsframework, embedded broker", "ours", method, count, on_embedded_broker=True)


EMBEDDED_TARGET = 0.5
WORKLOADS = [
    Workload(
        "drain",
        "Drain a backlog into one listener",
        [
            Entry("jmsframework, async def", "ours", "drain_async", 30_000),
            Entry("jmsframework, def", "ours", "drain_def", 30_000),
            _embedded("drain_async", 30_000),
            Entry("stomp.py, an ack for each", "stomp_py", "drain_each", 30_000),
            Entry("stomp.py, one ack in 100", "stomp_py", "drain_cumulative", 30_000),
            Entry("Spring, transacted", "spring", "drain_transacted", 4_000),
            Entry("Spring, client ack", "spring", "drain_client_ack", 30_000),
            Entry("Spring, one ack in 100", "spring", "drain_batched_acks", 30_000),
            Entry("FastStream", "faststream", "drain", 3_000),
        ],
        ("stomp_py",),
        1.3,
    ),
    Workload(
        "concurrent",
        "64 callers, each send confirmed",
        [
            Entry("jmsframework, tasks", "ours", "concurrent_tasks", 19_200),
            Entry("jmsframework, threads", "ours", "concurrent_threads", 19_200),
            _embedded("concurrent_tasks", 19_200),
            Entry("stomp.py, one connection", "stomp_py", "concurrent_shared", 6_400),
            Entry("stomp.py, 64 connections", "stomp_py", "concurrent_own", 6_400),
            Entry("Spring, one connection", "spring", "concurrent_shared", 6_400),
            Entry("Spring, 64 connections", "spring", "concurrent_own", 6_400),
            Entry("FastStream, one connection", "faststream", "concurrent_shared", 3_200),
            Entry("FastStream, 64 connections", "faststream", "concurrent_own", 3_200),
        ],
        ("stomp_py", "spring", "faststream"),
        2.5,
    ),
    Workload(
        "single",
        "One confirmed send at a time",
        [
            Entry("jmsframework", "ours", "single", 3_000),
            _embedded("single", 3_000),
            Entry("stomp.py", "stomp_py", "single", 3_000),
            Entry("Spring", "spring", "single", 3_000),
            Entry("FastStream", "faststream", "single", 2_000),
        ],
        ("stomp_py", "spring", "faststream"),
        0.8,
    ),
    Workload(
        "batches",
        "Transactions of 1,000 sends",
        [
            Entry("jmsframework", "ours", "batches", 20_000),
            Entry("stomp.py", "stomp_py", "batches", 20_000),
            Entry("FastStream", "faststream", "batches", 10_000),
        ],
        ("stomp_py", "faststream"),
        1.0,
    ),
    Workload(
        "non-persistent",
        "Non-persistent sends",
        [
            Entry("jmsframework", "ours", "non_persistent", 30_000),
            Entry("stomp.py", "stomp_py", "non_persistent", 30_000),
            Entry("FastStream", "faststream", "non_persistent", 10_000),
        ],
        ("stomp_py", "faststream"),
        1.0,
    ),
    Workload(
        "request",
        "Request and reply, one at a time",
        [Entry("jmsframework", "ours", "request", 1_500), Entry("Spring", "spring", "request", 1_500)],
        ("spring",),
        1.0,
    ),
]
