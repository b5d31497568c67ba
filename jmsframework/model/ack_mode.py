"""When a received message counts as consumed."""

from enum import StrEnum


class AckMode(StrEnum):
    """How a session or a listener tells the broker that it is done with a message."""

    TRANSACTED = "transacted"
    AUTO = "auto"
    CLIENT = "client"
    DUPS_OK = "dups_ok"
    INDIVIDUAL = "individual"
