"""When a received message counts as consumed."""

from enum import StrEnum


class AckMode(StrEnum):
    TRANSACTED = "transacted"
    AUTO = "auto"
    CLIENT = "client"
    DUPS_OK = "dups_ok"
    INDIVIDUAL = "individual"
