"""The layout of every command but the three in `messages.py`, as a table in wire order."""

from jmsframework.wire import commands
from jmsframework.wire.commands import DestinationOperation, TransactionStep
from jmsframework.wire.openwire.fields import (
    BOOL,
    BYTES,
    I8,
    I32,
    I64,
    TEXT,
    THROWABLE,
    Field,
    Structure,
    dropped_array,
    enumerated,
    slot,
    structure,
)
from jmsframework.wire.openwire.identifiers import (
    BROKER_PATH,
    CONNECTION_ID,
    CONSUMER_ID,
    DESTINATION,
    OPTIONAL_BROKER_ID,
    OPTIONAL_CONNECTION_ID,
    OPTIONAL_CONSUMER_ID,
    OPTIONAL_DESTINATION,
    OPTIONAL_MESSAGE_ID,
    OPTIONAL_TRANSACTION_ID,
    PRODUCER_ID,
    REMOVABLE_ID,
    SESSION_ID,
)


def _command(code: int, cls: type, /, **fields: Field) -> Structure:
    return structure(code, cls, command_id=I32, response_required=BOOL, **fields)


def _broker_info(*peer: Structure) -> Structure:
    return _command(
        2,
        commands.BrokerInfo,
        broker_id=OPTIONAL_BROKER_ID,
        broker_url=TEXT,
        peers=dropped_array(slot("a peer broker", peer)),
        broker_name=TEXT,
        slave_broker=BOOL,
        master_broker=BOOL,
        fault_tolerant_configuration=BOOL,
        duplex_connection=BOOL,
        network_connection=BOOL,
        connection_id=I64,
        broker_upload_url=TEXT,
        network_properties=TEXT,
    )


# Seen only in advisories about the consumers of a network bridge.
_BRIDGE_FILTER = structure(
    91, commands.Command, broker_id=OPTIONAL_BROKER_ID, message_ttl=I32, consumer_ttl=I32
)

CONTROL_COMMANDS = [
    # A broker lists its peers, but not theirs.
    _broker_info(_broker_info()),
    _command(
        3,
        commands.ConnectionInfo,
        connection_id=CONNECTION_ID,
        client_id=TEXT,
        password=TEXT,
        user_name=TEXT,
        broker_path=BROKER_PATH,
        broker_master_connector=BOOL,
        manageable=BOOL,
        client_master=BOOL,
        fault_tolerant=BOOL,
        failover_reconnect=BOOL,
        client_ip=TEXT,
    ),
    _command(4, commands.SessionInfo, session_id=SESSION_ID),
    _command(
        5,
        commands.ConsumerInfo,
        consumer_id=CONSUMER_ID,
        browser=BOOL,
        destination=DESTINATION,
        prefetch_size=I32,
        maximum_pending_message_limit=I32,
        dispatch_async=BOOL,
        selector=TEXT,
        client_id=TEXT,
        subscription_name=TEXT,
        no_local=BOOL,
        exclusive=BOOL,
        retroactive=BOOL,
        priority=I8,
        broker_path=BROKER_PATH,
        additional_predicate=slot("a bridge filter", [_BRIDGE_FILTER], optional=True),
        network_subscription=BOOL,
        optimized_acknowledge=BOOL,
        no_range_acks=BOOL,
        network_consumer_path=dropped_array(OPTIONAL_CONSUMER_ID),
    ),
    _command(
        6,
        commands.ProducerInfo,
        producer_id=PRODUCER_ID,
        destination=OPTIONAL_DESTINATION,
        broker_path=BROKER_PATH,
        dispatch_async=BOOL,
        window_size=I32,
    ),
    _command(
        7,
        commands.TransactionInfo,
        connection_id=CONNECTION_ID,
        transaction_id=OPTIONAL_TRANSACTION_ID,
        type=enumerated(TransactionStep),
    ),
    _command(
        8,
        commands.DestinationInfo,
        connection_id=OPTIONAL_CONNECTION_ID,
        destination=DESTINATION,
        operation_type=enumerated(DestinationOperation),
        timeout=I64,
        broker_path=BROKER_PATH,
    ),
    _command(
        9,
        commands.RemoveSubscriptionInfo,
        connection_id=CONNECTION_ID,
        subscription_name=TEXT,
        client_id=TEXT,
    ),
    _command(10, commands.KeepAliveInfo),
    _command(11, commands.ShutdownInfo),
    _command(12, commands.RemoveInfo, object_id=REMOVABLE_ID, last_delivered_sequence_id=I64),
    _command(14, commands.ControlCommand, command=TEXT),
    _command(15, commands.FlushCommand),
    _command(16, commands.ConnectionFault, exception=THROWABLE, connection_id=OPTIONAL_CONNECTION_ID),
    _command(
        17,
        commands.ConsumerControl,
        destination=OPTIONAL_DESTINATION,
        close=BOOL,
        consumer_id=CONSUMER_ID,
        prefetch=I32,
        flush=BOOL,
        start=BOOL,
        stop=BOOL,
    ),
    _command(
        18,
        commands.ConnectionControl,
        close=BOOL,
        exit=BOOL,
        fault_tolerant=BOOL,
        resume=BOOL,
        suspend=BOOL,
        connected_brokers=TEXT,
        reconnect_to=TEXT,
        rebalance_connection=BOOL,
        token=BYTES,
    ),
    _command(19, commands.ProducerAck, producer_id=PRODUCER_ID, size=I32),
    _command(
        20,
        commands.MessagePull,
        consumer_id=CONSUMER_ID,
        destination=DESTINATION,
        timeout_ms=I64,
        correlation_id=TEXT,
        message_id=OPTIONAL_MESSAGE_ID,
    ),
    _command(31, commands.ExceptionResponse, correlation_id=I32, exception=THROWABLE),
    # XA's two answers are read as plain ones. A class is written with the last row that names it.
    _command(33, commands.Response, correlation_id=I32, prepared=dropped_array(OPTIONAL_TRANSACTION_ID)),
    _command(34, commands.Response, correlation_id=I32, result=I32),
    _command(30, commands.Response, correlation_id=I32),
]
