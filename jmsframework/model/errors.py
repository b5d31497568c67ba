"""Every error that jmsframework raises."""


class JmsError(Exception):
    """The root of the tree. The text says what happened and what to do."""


class ConfigurationError(JmsError):
    """Settings, a broker URL or a listener's declaration cannot be used."""


class IllegalStateError(JmsError):
    """The call does not fit the object's state or mode."""


class ClosedError(IllegalStateError):
    """The template, connection, session, consumer or producer is closed."""


class UnsupportedError(JmsError):
    """The protocol or the broker cannot do what was asked."""


class JmsConnectionError(JmsError):
    """The broker cannot be reached, or the link to it broke."""


class ProtocolError(JmsConnectionError):
    """The peer sent bytes that the protocol does not allow, or that pass a limit."""


class WrongProtocolError(ProtocolError):
    """The port speaks another protocol than the URL names."""


class TlsError(JmsConnectionError):
    """The TLS handshake failed, or a certificate was refused."""


class JmsSecurityError(JmsError):
    """The broker refused the login, or does not let this user do that."""


class JmsTimeoutError(JmsError, TimeoutError):
    """No answer came in time."""


class SendTimeoutError(JmsTimeoutError):
    """A send was not confirmed in time."""

    def __init__(self, text: str, may_have_arrived: bool = True) -> None:
        super().__init__(text)
        self.may_have_arrived = may_have_arrived


class HandlerTimeoutError(JmsTimeoutError):
    """A handler ran longer than its listener's `timeout`."""


class RemoteError(JmsError):
    """The listener that was to answer a request has given up on it."""

    def __init__(self, error_type: str, text: str) -> None:
        super().__init__(error_type, text)
        #: The name of the class of the responder's exception.
        self.error_type = error_type
        self.text = text

    def __str__(self) -> str:
        return f"The responder gave up on the request. {self.error_type}: {self.text}".removesuffix(": ")


class PoolExhaustedError(JmsError):
    """Every pooled session is in use."""


class TransactionRolledBackError(JmsError):
    """The commit failed, and nothing of the transaction took effect."""


class CommitRefusedError(TransactionRolledBackError):
    """The broker accepted each send, and then refused the commit."""


class TransactionInDoubtError(JmsError):
    """The commit got no answer: all of the transaction took effect, or none of it."""


class BrokerError(JmsError):
    """The broker refused a command, for a reason that has no class of its own."""


class ResourceAllocationError(BrokerError):
    """The broker is out of room, or at one of its limits."""


class StoreError(BrokerError):
    """The embedded broker cannot open or write its data directory."""


class InvalidDestinationError(JmsError):
    """A destination or subscription is misnamed, or no longer exists."""


class InvalidSelectorError(JmsError):
    """A message selector is not valid."""


class InvalidClientIdError(JmsError):
    """The client id is missing, or another connection uses it."""


class MessageFormatError(JmsError):
    """A message holds something that JMS cannot carry, or cannot be decoded."""


class InvalidPriorityError(MessageFormatError):
    """A priority is outside 0 to 9."""


class InvalidPropertyError(MessageFormatError):
    """A property has a name or a type that JMS cannot carry."""


class MessageTooLargeError(MessageFormatError):
    """A message is above the frame limit."""


class ConversionError(MessageFormatError):
    """A payload does not convert to or from the type that was asked for."""
