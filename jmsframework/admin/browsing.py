"""How much of a queue a broker lets a browser see."""

from itertools import islice

from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import Destination

#: ActiveMQ ends a browse here, without a word, unless `maxBrowsePageSize` is raised.
BROWSE_LIMIT = 400


def count_by_browsing(template: JmsTemplate, queue: Destination) -> int:
    """It stops at one past the limit, which only a broker without that limit reaches."""
    return sum(1 for _ in islice(template.browse(queue), BROWSE_LIMIT + 1))
