"""Runs an application on a broker of its own, for tests. pytest has it as the `jms` fixture."""

from jmsframework.testing.idleness import NotIdleError
from jmsframework.testing.kit import JmsTestKit
from jmsframework.testing.records import DeadLetter

__all__ = ["DeadLetter", "JmsTestKit", "NotIdleError"]
