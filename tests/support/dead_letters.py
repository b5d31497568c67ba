"""Finding one test's messages on the dead letter queue, which all tests of a broker share."""

from tests.support.waiting import TIMEOUT, wait_until

DEAD_LETTER_QUEUE = "queue://ActiveMQ.DLQ"
#: Where to look. A run on a broker with a dead letter queue for each queue adds those.
QUEUES = [DEAD_LETTER_QUEUE]


def dead_letters(template, name, count=1, *, timeout=TIMEOUT):
    """Wait for `count` dead letters from destinations with `name` in theirs, and return all there are.

    With `count=0` it looks once. The messages stay on the queue.
    """
    found = []

    def enough():
        found[:] = [message for queue in QUEUES for message in template.browse(queue) if _came_from(message, name)]
        return len(found) >= count

    wait_until(enough, timeout, what=f"{count} dead letter(s) from {name}", interval=0.05)
    return found


def bury(template, origin, payloads, cause="ValueError: no"):
    """Put dead letters from a queue there, as copies whose cause has no time and no count of tries."""
    properties = {"originalDestination": f"queue://{origin}", "dlqDeliveryFailureCause": cause}
    return template.send_all(DEAD_LETTER_QUEUE, payloads, properties=properties)


def _came_from(message, name):
    origins = (message.original_destination, message.properties.get("originalDestination"))
    return any(name in str(origin) for origin in origins if origin)
