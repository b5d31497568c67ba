"""Runs the checks in order. One that cannot be made does not stop the others."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

from jmsframework.application.scan_result import ScanResult
from jmsframework.config import Settings
from jmsframework.config.sections import DEFAULT_BROKER
from jmsframework.doctor import connection, dead_letters, features, rights
from jmsframework.doctor.findings import Finding, Status
from jmsframework.doctor.grants import grant
from jmsframework.doctor.workspace import PREFIX, Workspace
from jmsframework.messaging.context import connection_options
from jmsframework.model.destination import Queue, Topic
from jmsframework.model.errors import JmsError, JmsSecurityError, UnsupportedError

Check = Callable[[Workspace], Iterator[Finding]]

_OWN_NAMES = Queue(f"{PREFIX}.>"), Topic(f"VirtualTopic.{PREFIX}.>"), Queue(f"Consumer.doctor.VirtualTopic.{PREFIX}.>")


def examine(settings: Settings, found: ScanResult | None, *, tries_dead_letter: bool) -> Generator[Finding, None, None]:
    """`found` is what the application declares, if one was named. Closing the generator cleans up too."""
    for broker in settings.spring.brokers:
        its_own = found and replace(found, listeners=[each for each in found.listeners if each[0].broker == broker])
        with closing(_examine_broker(broker, settings, its_own, tries_dead_letter)) as findings:
            for each in findings:
                yield each if broker == DEFAULT_BROKER else replace(each, check=f"{broker}: {each.check}")


def _examine_broker(
    broker: str, settings: Settings, found: ScanResult | None, tries_dead_letter: bool
) -> Generator[Finding, None, None]:
    try:
        workspace = Workspace(connection_options(settings, broker))
    except JmsError as error:
        yield Finding("broker", Status.FAILED, str(error), "jms config shows the settings that are in effect.")
        return
    try:
        for name, check in _checks(workspace, settings, found, tries_dead_letter):
            try:
                yield from check(workspace)
            except JmsSecurityError as error:
                names = _OWN_NAMES[1:] if name == "virtual topics" else _OWN_NAMES[:1]
                cure = grant(workspace.dialect, names, ["read", "write", "remove"])
                yield Finding(name, Status.UNKNOWN, f"This login may not try it. {error}", cure)
            except UnsupportedError as error:
                yield Finding(name, Status.UNKNOWN, str(error), "Run the doctor with a tcp:// URL.")
            except JmsError as error:
                # Each further check would wait as long, and leave more behind.
                yield Finding(name, Status.FAILED, f"{error} The other checks were left out.", "See the broker's log.")
                break
    finally:
        left = workspace.close()
    for destination, reason in left.items():
        detail = f"The doctor could not remove its {destination}. {reason}"
        yield Finding("clean-up", Status.WARNING, detail, "Delete it in the broker's own console.", str(destination))


def _checks(
    workspace: Workspace, settings: Settings, found: ScanResult | None, tries_dead_letter: bool
) -> Iterator[tuple[str, Check]]:
    listeners = [config for config, _ in found.listeners] if found else []
    queues = [*(each.destination.name for each in listeners), *settings.spring.jms.declare_queues]
    uses_virtual_topics = any("Consumer." in name and ".VirtualTopic." in name for name in queues)
    yield "broker", connection.check_broker
    yield "round trip", connection.check_round_trip
    yield "clock", connection.check_clock
    yield "frame limit", connection.check_frame_limit
    yield "temporary queues", features.check_temporary_queues
    yield "delay", features.check_delay
    yield "priority", features.check_priority
    yield "statistics", features.check_statistics
    yield "virtual topics", partial(features.check_virtual_topics, are_needed=uses_virtual_topics)
    yield "dead letters", dead_letters.try_dead_letter if tries_dead_letter else dead_letters.describe_dead_letters
    copies = rights.Need(
        check="dead letter copies",
        destinations=[workspace.dialect.dead_letter_queue],
        rights=["write"],
        otherwise="The broker would discard failed messages that are not persistent, or come from a topic.",
        is_vital=bool(listeners),
    )
    for need in (copies, *(rights.needs_of(found, settings) if found else ())):
        yield need.check, partial(rights.check_need, need=need)
    for config in listeners:
        if config.selector:
            yield f"listener {config.id} selector", partial(rights.check_selector, config=config)
    yield "store", connection.check_store  # last, since a full store blocks the link
