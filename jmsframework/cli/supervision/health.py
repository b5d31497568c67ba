"""The health of all workers as one."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from jmsframework.application.health import Health
from jmsframework.cli.supervision.process import WorkerProcess

# A worker reports several times a second, unless it is frozen or a handler's C code holds the GIL.
_SILENT_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class WorkerHealth:
    pid: int | None
    restarts: int
    health: Health


def worker_health(process: WorkerProcess | None, vacancy: str, restarts: int) -> WorkerHealth:
    if process is None or process.health is None:
        health = Health(status="DOWN", broker="", problem="It is starting." if process else vacancy)
    elif (silence := time.monotonic() - process.heard_at) > _SILENT_SECONDS:
        # Nobody can tell a hang from a long call, so the limit is left to the operator's liveness probe.
        problem = f"It has not reported for {silence:.0f}s."
        health = Health(status="DOWN", live=False, broker=process.health.broker, problem=problem)
    else:
        health = replace(process.health, live=True)  # the supervisor itself replaces a worker that asks for it
    return WorkerHealth(process.pid if process else None, restarts, health)


def joint_health(workers: Mapping[int, WorkerHealth], *, is_stopping: bool) -> Health:
    """UP if all are, DOWN if none can work, and DEGRADED in between."""
    healths = [worker.health for worker in workers.values()]
    problems = [f"Worker {number}: {each.health.problem}" for number, each in workers.items() if each.health.problem]
    listeners: dict[str, str] = {}
    for health in healths:
        for listener_id, state in health.listeners.items():
            if state == "consuming" or listener_id not in listeners:
                listeners[listener_id] = state
    described = {
        str(number): {"pid": each.pid, "restarts": each.restarts, **asdict(each.health)}
        for number, each in workers.items()
    }
    return Health(
        status="DOWN" if is_stopping or not any(healths) else "DEGRADED" if problems else "UP",
        live=all(health.live for health in healths),
        broker=next((health.broker for health in healths if health.broker), ""),
        listeners=listeners,
        problem="The workers are stopping." if is_stopping else " ".join(problems) or None,
        details={"workers": described},
    )
