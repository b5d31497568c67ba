"""Java's spelling of a field's name."""

import re
from typing import Literal

PropertyNaming = Literal["camelCase"]


def camel_case(name: str) -> str:
    return re.sub(r"(?<=[^_])_+([^_])", lambda match: match[1].upper(), name)


def relaxed(name: str) -> str:
    """What `user_id`, `userId`, `userID` and `user-id` have in common."""
    return name.replace("_", "").replace("-", "").lower()
