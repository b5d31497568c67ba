"""The broker's kind and limits, and the way to it."""

import statistics
import time
from collections.abc import Iterator

from jmsframework.doctor.findings import Finding, Status
from jmsframework.doctor.workspace import PREFIX, Workspace
from jmsframework.model.errors import JmsTimeoutError, ResourceAllocationError

_ROUND_TRIPS = 5
_SLOW_ROUND_TRIP_MS = 50
_LARGE_SKEW_SECONDS = 2
_MIB = 1024 * 1024


def check_broker(workspace: Workspace) -> Iterator[Finding]:
    product, version = workspace.dialect.product, workspace.inspector.terms().result().version
    detail = f"{product}{f', version {version}' if version else ''}, at {workspace.session.address}."
    yield Finding("broker", Status.OK, detail, value={"kind": product, "version": version})


def check_round_trip(workspace: Workspace) -> Iterator[Finding]:
    times = [workspace.inspector.round_trip_seconds().result() for _ in range(_ROUND_TRIPS)]
    ms = round(statistics.median(times) * 1000, 2)
    if ms < _SLOW_ROUND_TRIP_MS:
        yield Finding("round trip", Status.OK, f"{ms:g} ms.", value=ms)
    else:
        detail = f"{ms:g} ms, so one caller can send at most {1000 / ms:.0f} confirmed messages a second."
        cure = "Use send_all, and spring.jms.listener.max-concurrency: 10, or run nearer to the broker."
        yield Finding("round trip", Status.WARNING, detail, cure, ms)


def check_clock(workspace: Workspace) -> Iterator[Finding]:
    with workspace.consumer(queue := workspace.any_new_queue()) as consumer:
        for _ in range(3):  # each reading is behind by its message's time on the way, and the best one counts
            workspace.send(queue)
            workspace.receive(consumer)
    lead = workspace.inspector.terms().result().clock_lead_seconds
    if lead is None:
        yield Finding("clock", Status.UNKNOWN, "This broker does not tell its time on this protocol.")
    elif abs(lead) < _LARGE_SKEW_SECONDS:
        yield Finding("clock", Status.OK, f"Within {abs(lead):.3f}s of this machine's.", value=round(lead, 3))
    else:
        way, effect = ("ahead of", "early") if lead > 0 else ("behind", "late")
        detail = f"The broker's is {abs(lead):.0f}s {way} this machine's, so messages expire that much too {effect}."
        cure = "Run NTP on both machines, or add <timeStampingBrokerPlugin/> to the broker's <plugins>."
        yield Finding("clock", Status.WARNING, detail, cure, round(lead, 3))


def check_frame_limit(workspace: Workspace) -> Iterator[Finding]:
    terms = workspace.inspector.terms().result()
    limit, text = terms.max_frame_size, f"{terms.max_frame_size / _MIB:.3g} MiB"
    if limit < terms.own_max_frame_size:
        cure = f'For more: <transportConnector uri="...?wireFormat.maxFrameSize={terms.own_max_frame_size}"/>'
        yield Finding("frame limit", Status.OK, f"{text}, set by the broker. A larger send raises.", cure, limit)
    elif workspace.dialect.carries_every_body:
        yield Finding("frame limit", Status.OK, f"{text}, set by this client. A larger send raises.", value=limit)
    else:
        yield Finding("frame limit", Status.UNKNOWN, f"At most {text}. Over STOMP the broker's own may be lower.")


def check_store(workspace: Workspace) -> Iterator[Finding]:
    queue = workspace.new_queue(PREFIX)
    started = time.perf_counter()
    try:
        workspace.send(queue, persistent=True)
    except (JmsTimeoutError, ResourceAllocationError) as error:
        workspace.reconnect()  # a full store blocks the link, and the doctor's queues have yet to be removed
        cure = 'Purge old dead letters, or raise <storeUsage limit="100 gb"/> in the broker\'s <systemUsage>.'
        if workspace.dialect.has_management_address:
            cure = "Free some of the broker's disk, or raise <max-disk-usage> or <global-max-size>."
        yield Finding("store", Status.FAILED, f"The broker does not take a persistent message. {error}", cure)
        return
    ms = round((time.perf_counter() - started) * 1000, 2)
    with workspace.consumer(queue) as consumer:
        workspace.receive(consumer)
    yield Finding("store", Status.OK, f"A persistent message was confirmed in {ms:g} ms, and came back.", value=ms)
