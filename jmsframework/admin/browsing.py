"""Whether a browse or a selector has seen all of a queue. ActiveMQ stops early without a word."""

from jmsframework.admin.statistics import BROWSE_LIMIT, count_by_browsing, count_unseen
from jmsframework.messaging.template import JmsTemplate
from jmsframework.model.destination import Destination

#: How far into a queue a consumer's selector looks: ActiveMQ's `maxPageSize`.
SELECTOR_LIMIT = 200
DEEP_SELECTOR = "More may match: ActiveMQ tries a selector only on the first few hundred messages of a queue."


def may_hold_more(template: JmsTemplate, queue: Destination, seen: int) -> bool:
    unseen = count_unseen(template, queue, seen)
    if unseen is None:
        return count_by_browsing(template, queue) >= min(seen + 1, BROWSE_LIMIT)
    return unseen > 0
