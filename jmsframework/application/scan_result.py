"""What an application's sources declare, with an id and complete settings for each listener."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from jmsframework.application.components import Infrastructure
from jmsframework.application.hooks import Hook
from jmsframework.application.scanning import Found, scan
from jmsframework.config.sections import DEFAULT_BROKER
from jmsframework.listener.binding import markers_of
from jmsframework.listener.config import ListenerConfig, resolve_config
from jmsframework.listener.declaration import Declaration
from jmsframework.messaging.context import MessagingContext
from jmsframework.model.errors import ConfigurationError, JmsError
from jmsframework.scheduling.config import JobConfig, resolve_job
from jmsframework.scheduling.declaration import JobDeclaration


@dataclass(frozen=True, slots=True)
class ScanResult:
    listeners: list[tuple[ListenerConfig, Found]]
    #: In the order in which they run.
    startup_hooks: list[Found]
    shutdown_hooks: list[Found]
    infrastructure: list[Infrastructure]
    #: By id. Each job is among the listeners too.
    jobs: dict[str, JobConfig]

    def markers(self) -> list[object]:
        """The injection markers of all listeners, jobs and hooks."""
        everything = [*(found for _, found in self.listeners), *self.startup_hooks, *self.shutdown_hooks]
        return [marker for found in everything for marker in markers_of(found.declared_function)]


def scan_sources(sources: Sequence[object], contexts: Mapping[str, MessagingContext]) -> ScanResult:
    """`contexts` has one for each broker, by its name."""
    context = contexts[DEFAULT_BROKER]
    everything = scan(sources)
    declared = [(found.mark, found) for found in everything if isinstance(found.mark, Declaration | JobDeclaration)]
    given_ids = [context.settings.resolve(declaration.id or "") for declaration, _ in declared]
    _refuse_repeats("id", [each for each in given_ids if each])

    listeners, jobs, taken = [], {}, set(given_ids)
    for (declaration, found), listener_id in zip(declared, given_ids, strict=True):
        if not listener_id:
            listener_id, number = found.label, 1
            while listener_id in taken:
                number += 1
                listener_id = f"{found.label}-{number}"
            taken.add(listener_id)
        if isinstance(declaration, JobDeclaration):
            with naming(f"Job {listener_id!r}"):
                jobs[listener_id] = resolve_job(declaration, listener_id, context)
            listeners.append((jobs[listener_id].listener, found))
            continue
        with naming(f"Listener {listener_id!r}"):
            broker = context.settings.resolve(declaration.broker or "").strip() or DEFAULT_BROKER
            context.settings.spring.broker(broker)  # raises for an unknown name
            listeners.append((resolve_config(declaration, listener_id, contexts[broker]), found))
    for broker in contexts:
        configs = [config for config, _ in listeners if config.broker == broker]
        _refuse_repeats("subscription", [config.subscription for config in configs if config.subscription])

    hooks = sorted(
        ((each.mark, each) for each in everything if isinstance(each.mark, Hook)), key=lambda each: each[0].order
    )
    return ScanResult(
        listeners,
        [found for hook, found in hooks if hook.phase == "startup"],
        [found for hook, found in reversed(hooks) if hook.phase == "shutdown"],
        [source for source in sources if isinstance(source, Infrastructure)],
        jobs,
    )


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Say whose mistake it is."""
    try:
        yield
    except JmsError as error:
        raise ConfigurationError(f"{subject} cannot start. {error}") from None


def _refuse_repeats(kind: str, names: list[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise ConfigurationError(f"Two listeners have the {kind} {name!r}. Give each its own.")
