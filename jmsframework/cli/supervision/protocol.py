"""What a worker and its supervisor say to each other over a socket pair, a line at a time."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from jmsframework.application.health import Health
from jmsframework.config.logs import Logging
from jmsframework.config.sections import ManagementServer

#: Holds the number of the worker's end of the pair. A process that has this variable is a worker.
SOCKET_VARIABLE = "JMS_SUPERVISOR_SOCKET"

# The supervisor's two orders. A stop is not a signal: Ctrl-C and systemd signal every process, and a second signal
# would end a worker in the middle of its drain.
START, STOP = b"start\n", b"stop\n"


@dataclass(frozen=True, slots=True, kw_only=True)
class Loaded:
    """The worker has imported the application, and waits for START."""

    kind: Literal["loaded"] = "loaded"
    application_name: str | None
    logging: Logging
    management: ManagementServer
    drain_seconds: float
    #: The URL and data directory of each.
    embedded_brokers: list[tuple[str, Path]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Running:
    """Sent again and again, once the start-up hooks have run."""

    kind: Literal["running"] = "running"
    health: Health


@dataclass(frozen=True, slots=True, kw_only=True)
class Failed:
    """The worker is about to print an error and exit."""

    kind: Literal["failed"] = "failed"


Report = Loaded | Running | Failed
REPORTS: TypeAdapter[Report] = TypeAdapter(Annotated[Report, Field(discriminator="kind")])
