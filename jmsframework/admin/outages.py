"""Tells within seconds whether the broker answers, where any other call would wait for it to come back."""

import time

from jmsframework.client import Lease, Purpose
from jmsframework.concurrency.waiting import block, run_blocking
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.errors import JmsError

_PATIENCE_SECONDS = 3.0


def find_outage(template: JmsTemplate) -> str | None:
    """Why the broker cannot be used now, or None if it has answered."""
    lease, deadline = Lease(template.context.pool), time.monotonic() + _PATIENCE_SECONDS
    try:
        run_blocking(lease.acquire(block, deadline))
        # A full store blocks the links that send. That is no outage, and emptying a queue is its cure.
        lease.session(Purpose.RECEIVE).ping(deadline).result()
    except JmsError as error:
        return str(error)
    finally:
        lease.release()
    return None
