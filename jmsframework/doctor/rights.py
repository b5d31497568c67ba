"""Whether the login may do what the application's listeners and jobs need. No message of theirs is touched."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jmsframework.application.scan_result import ScanResult
from jmsframework.client import to_artemis
from jmsframework.config import Settings
from jmsframework.doctor.findings import Finding, Status
from jmsframework.doctor.grants import Right, grant
from jmsframework.doctor.workspace import Workspace
from jmsframework.listener.config import ListenerConfig
from jmsframework.listener.routing import choose_parking_prefix
from jmsframework.model.destination import Destination, Queue, parse_destination
from jmsframework.model.errors import InvalidSelectorError, JmsSecurityError, UnsupportedError

_BOTH: tuple[Right, ...] = ("read", "write")


@dataclass(frozen=True, slots=True, kw_only=True)
class Need:
    check: str
    destinations: Sequence[Destination]
    rights: Sequence[Right]
    #: What happens without the rights.
    otherwise: str
    #: The wildcard that the cure grants, where the names are the framework's own.
    family: Queue | None = None
    is_vital: bool = True

    @property
    def action(self) -> str:
        return f"{' and '.join(self.rights)} {_listed(self.destinations)}"

    @property
    def status_if_refused(self) -> Status:
        return Status.FAILED if self.is_vital else Status.WARNING


def needs_of(found: ScanResult, settings: Settings) -> Iterator[Need]:
    owner = settings.spring.application.name or settings.spring.jms.client_id
    for config, _ in found.listeners:
        if job := found.jobs.get(config.id):
            if job.schedule is not None:
                yield Need(
                    check=f"job {config.id}",
                    destinations=[job.tick_queue, job.clock_queue],
                    rights=_BOTH,
                    otherwise="The job would not run.",
                    family=Queue("jmsframework.>"),
                )
            continue
        check = f"listener {config.id}"
        yield Need(check=check, destinations=_parts(config.destination), rights=["read"], otherwise="It cannot start.")
        if config.send_to is not None:
            otherwise = "Each message that it answers would be dead-lettered."
            yield Need(
                check=f"{check} send_to", destinations=_parts(config.send_to), rights=["write"], otherwise=otherwise
            )
        yield Need(
            check=f"{check} parking",
            destinations=[Queue(f"{choose_parking_prefix(config, owner, set())}.*")],
            rights=_BOTH,
            otherwise="A delayed retry or a RetryAfter would wait in memory, and a restart would end its wait.",
            family=Queue("Parked.>"),
            is_vital=bool(config.retry.delayed),
        )


def check_need(workspace: Workspace, need: Need) -> Iterator[Finding]:
    ask = {"read": workspace.inspector.may_read, "write": workspace.inspector.may_write}
    answers = {(each, right): ask[right](each).result() for each in need.destinations for right in need.rights}
    if refused := [pair for pair, answer in answers.items() if answer is False]:
        destinations, rights = (list(dict.fromkeys(each)) for each in zip(*refused, strict=True))
        detail = f"This login may not {' or '.join(rights)} {_listed(destinations)}. {need.otherwise}"
        yield Finding(need.check, need.status_if_refused, detail, _cure(workspace, need, destinations), False)
    elif None in answers.values():
        yield _try_on_stand_ins(workspace, need)
    elif missing := [each for each in need.destinations if not _exists_or_can_be_made(workspace, each)]:
        # A grant can name one queue exactly, and the only way to try that one is to create the queue.
        detail = (
            f"This login may {need.action}, but may not create queues there. "
            f"Unless {_listed(missing)} exists, or a grant names it exactly: {need.otherwise}"
        )
        status = need.status_if_refused if need.family else Status.WARNING
        yield Finding(need.check, status, detail, _cure(workspace, need, missing))
    else:
        yield Finding(need.check, Status.OK, f"This login may {need.action}.", value=True)


def check_selector(workspace: Workspace, config: ListenerConfig) -> Iterator[Finding]:
    check = f"listener {config.id} selector"
    try:
        with workspace.consumer(workspace.any_new_queue(), config.selector):
            pass
    except InvalidSelectorError as error:
        yield Finding(check, Status.FAILED, "The broker refuses it, so the listener cannot start.", str(error), False)
    else:
        yield Finding(check, Status.OK, "The broker accepts it.", value=True)


def _try_on_stand_ins(workspace: Workspace, need: Need) -> Finding:
    """For Artemis, which cannot be asked. A grant for a wildcard also covers the doctor's queues under that name."""
    cure = _cure(workspace, need, need.destinations)
    has_stand_ins = not any(each.is_topic or each.name.startswith("Consumer.") for each in need.destinations)
    if not (has_stand_ins and workspace.dialect.can_remove_destinations):
        detail = f"It must {need.action}. This broker cannot be asked about that on this protocol without touching it."
        return Finding(need.check, Status.UNKNOWN, detail, cure)
    try:
        for destination in need.destinations:
            name = to_artemis(destination).name.removesuffix(".*" if need.family else "")
            queue = workspace.new_queue(f"{name}.doctor")
            if "write" in need.rights:
                workspace.send_and_roll_back(queue)
    except UnsupportedError as error:
        return Finding(need.check, Status.FAILED, need.otherwise, str(error), False)
    except JmsSecurityError:
        detail = f"It must {need.action}, and may not use a queue under that name."
        if need.family:
            return Finding(need.check, need.status_if_refused, f"{detail} {need.otherwise}", cure, False)
        return Finding(need.check, Status.UNKNOWN, f"{detail} A grant may still name it exactly.", cure)
    return Finding(need.check, Status.OK, f"This login may {need.action}, to judge by a queue under it.", value=True)


def _exists_or_can_be_made(workspace: Workspace, destination: Destination) -> bool:
    """Tried on an empty queue of the doctor's own, under the same name."""
    if destination.is_topic or destination in workspace.existing_queues or ">" in destination.name:
        return True
    try:
        workspace.new_queue(f"{destination.name.removesuffix('.*').replace('*', 'any')}.doctor")
    except JmsSecurityError:
        return False
    return True


def _parts(destination: Destination) -> list[Destination]:
    names = destination.name.partition("?")[0].split(",")
    return [parse_destination(name, bare_is_topic=destination.is_topic) for name in names if name.strip()]


def _listed(destinations: Sequence[Destination]) -> str:
    return ", ".join(map(str, destinations))


def _cure(workspace: Workspace, need: Need, destinations: Sequence[Destination]) -> str:
    return grant(workspace.dialect, [need.family] if need.family else destinations, need.rights)
