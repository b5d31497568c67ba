"""Java's exceptions and our errors."""

import pytest

from jmsframework.model import errors
from jmsframework.wire.commands import Throwable
from jmsframework.wire.faults import to_error, to_throwable


@pytest.mark.parametrize(
    ("error_class", "java_name"),
    [
        (errors.BrokerError, "javax.jms.JMSException"),
        (errors.IllegalStateError, "javax.jms.IllegalStateException"),
        (errors.InvalidClientIdError, "javax.jms.InvalidClientIDException"),
        (errors.InvalidDestinationError, "javax.jms.InvalidDestinationException"),
        (errors.InvalidSelectorError, "javax.jms.InvalidSelectorException"),
        (errors.JmsSecurityError, "java.lang.SecurityException"),
        (errors.ResourceAllocationError, "javax.jms.ResourceAllocationException"),
        (errors.TransactionRolledBackError, "javax.jms.TransactionRolledBackException"),
    ],
)
def test_an_error_keeps_its_class_and_text_across_the_wire(error_class, java_name):
    throwable = to_throwable(error_class("why"))
    error = to_error(throwable)

    assert throwable == Throwable(java_name, "why")
    assert (type(error), str(error)) == (error_class, "why")


def test_activemqs_bare_name_of_a_missing_destination_is_explained():
    error = to_error(Throwable("org.apache.activemq.DestinationDoesNotExistException", "temp-queue://a"))

    assert type(error) is errors.InvalidDestinationError
    assert str(error).startswith("temp-queue://a does not exist.")


def test_any_other_error_goes_as_its_nearest_known_ancestor():
    assert to_throwable(errors.ClosedError("why")).class_name == "javax.jms.IllegalStateException"
    assert to_throwable(errors.StoreError("why")).class_name == "javax.jms.JMSException"


@pytest.mark.parametrize(
    ("java_name", "error_class"),
    [
        ("jakarta.jms.InvalidSelectorException", errors.InvalidSelectorError),
        ("javax.jms.JMSSecurityException", errors.JmsSecurityError),
    ],
)
def test_only_the_last_part_of_a_class_name_counts(java_name, error_class):
    assert type(to_error(Throwable(java_name, "why"))) is error_class


def test_an_unknown_or_missing_exception_is_a_broker_error_that_tells_what_is_known():
    unknown = to_error(Throwable("java.lang.NullPointerException", None))

    assert type(unknown) is type(to_error(None)) is errors.BrokerError
    assert "java.lang.NullPointerException" in str(unknown)
