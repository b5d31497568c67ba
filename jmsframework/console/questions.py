"""What the console asks before it acts, and how it knows that the answer still holds."""

import hashlib
from collections.abc import Sequence

from jmsframework.admin.statistics import doubt_about, list_destinations
from jmsframework.console.visit import Visit
from jmsframework.model.destination import Destination

CHANGED = "The messages have changed since you were asked, so nothing was done. This is how they stand now."


def agreement(keys: Sequence[str]) -> dict[str, object]:
    """Stands for these very messages in a question's form, however many they are."""
    return {"count": len(keys), "digest": hashlib.sha256(ascii(sorted(keys)).encode()).hexdigest()}


def count_agreed(visit: Visit, keys: Sequence[str]) -> int:
    """How many of the first of these the user was asked about, or else 0. One that came later is left alone."""
    asked = keys[: visit.number("count") or 0]
    return len(asked) if agreement(asked)["digest"] == visit.get("digest") else 0


def unsettled_doubt(visit: Visit, target: Destination) -> str | None:
    """Why this may be a mistyped name, unless the user has been told so and has insisted."""
    return None if visit.get("create") == str(target) else doubt_about(visit.template, target)


def queue_names(visit: Visit) -> list[str]:
    """To suggest as targets."""
    return [each.name for each in list_destinations(visit.template) or () if not each.is_topic]
