"""Our errors to Java's exceptions and back.

A Java peer loads the class that a throwable names and runs its constructor (CVE-2023-46604). So a name
that we write comes from the constants here, and a name that we read is only looked up in them.
"""

from jmsframework.model.errors import (
    BrokerError,
    IllegalStateError,
    InvalidClientIdError,
    InvalidDestinationError,
    InvalidSelectorError,
    JmsError,
    JmsSecurityError,
    MessageFormatError,
    MessageTooLargeError,
    ResourceAllocationError,
    TransactionRolledBackError,
)
from jmsframework.wire.commands import Throwable

PLAIN_THROWABLE = "java.lang.Throwable"

_JAVA_NAMES: dict[type[JmsError], str] = {
    JmsError: "javax.jms.JMSException",
    IllegalStateError: "javax.jms.IllegalStateException",
    InvalidClientIdError: "javax.jms.InvalidClientIDException",
    InvalidDestinationError: "javax.jms.InvalidDestinationException",
    InvalidSelectorError: "javax.jms.InvalidSelectorException",
    JmsSecurityError: "java.lang.SecurityException",
    ResourceAllocationError: "javax.jms.ResourceAllocationException",
    TransactionRolledBackError: "javax.jms.TransactionRolledBackException",
}
SAFE_CLASS_NAMES = frozenset({PLAIN_THROWABLE, *_JAVA_NAMES.values()})

_ERRORS: dict[str, type[JmsError]] = {
    **{name.rpartition(".")[2]: error for error, name in _JAVA_NAMES.items()},
    "JMSException": BrokerError,
    "JMSSecurityException": JmsSecurityError,
    "MaxFrameSizeExceededException": MessageTooLargeError,
    "MessageFormatException": MessageFormatError,
    # Artemis's own.
    "ActiveMQAddressDoesNotExistException": InvalidDestinationError,
    "ActiveMQAddressFullException": ResourceAllocationError,
    "ActiveMQInvalidFilterExpressionException": InvalidSelectorError,
    "ActiveMQNonExistentQueueException": InvalidDestinationError,
    "ActiveMQSecurityException": JmsSecurityError,
}


def to_error(throwable: Throwable | None) -> JmsError:
    if throwable is None:
        return BrokerError("The broker refused the command and gave no reason. See its log.")
    name = throwable.class_name.rpartition(".")[2]
    if name == "DestinationDoesNotExistException":  # its message is only the name
        return InvalidDestinationError(
            f"{throwable.message} does not exist. It was deleted, or its connection has ended."
        )
    if name in _ERRORS and throwable.message:
        return _ERRORS[name](throwable.message)
    return _ERRORS.get(name, BrokerError)(f"{throwable.class_name}: {throwable.message or 'no reason given'}")


def to_throwable(error: JmsError) -> Throwable:
    known = next((kind for kind in type(error).__mro__ if kind in _JAVA_NAMES), JmsError)
    return Throwable(_JAVA_NAMES[known], str(error))
