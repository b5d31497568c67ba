"""Writes the activemq.xml for an `ActiveMQ`."""

from urllib.parse import urlsplit
from xml.etree.ElementTree import Element, tostring

from tests.support.jvm import STORE_PASSWORD

SPRING = "http://www.springframework.org/schema/beans"
CORE = "http://activemq.apache.org/schema/core"
SMALL_QUEUE_BYTES = 64 * 1024


def activemq_xml(broker):
    settings = _tag(
        "broker",
        _policies(),
        _tag("persistenceAdapter", _jdbc_store() if broker.postgres else _kahadb(broker)),
        *_plugins(broker),
        *_ssl_context(broker),
        _tag("transportConnectors", *_connectors(broker)),
        xmlns=CORE,
        brokerName="test",
        dataDirectory=broker.directory,
        schedulerSupport=broker.scheduler,
        useJmx=False,
    )
    if broker.amend:
        broker.amend(settings)
    beans = [_data_source(broker.postgres)] if broker.postgres else []
    return tostring(_tag("beans", *beans, settings, xmlns=SPRING), encoding="unicode")


def _policies():
    # The default cursor spills persistent messages to the store, so their senders would never block.
    small = _tag(
        "policyEntry",
        _tag("pendingQueuePolicy", _tag("vmQueueCursor")),
        queue="small.>,Consumer.small.>,Consumer.small2.>",
        memoryLimit=SMALL_QUEUE_BYTES,
        producerFlowControl=True,
    )
    as_shipped = _tag(
        "policyEntry",
        _tag("pendingMessageLimitStrategy", _tag("constantPendingMessageLimitStrategy", limit=1000)),
        topic=">",
    )
    prioritized = _tag("policyEntry", queue="priority.>", prioritizedMessages=True)
    megabyte = _tag("policyEntry", queue="megabyte.>", memoryLimit=1024 * 1024, producerFlowControl=True)
    entries = _tag("policyEntries", prioritized, small, megabyte, as_shipped)
    return _tag("destinationPolicy", _tag("policyMap", entries))


def _kahadb(broker):
    journal = {} if broker.full_speed else {"journalMaxFileLength": "4mb"}
    locker = _tag("locker", _tag("shared-file-locker", lockAcquireSleepInterval=100))
    return _tag("kahaDB", locker, directory=broker.directory / "kahadb", **journal)


def _jdbc_store():
    return _tag("jdbcPersistenceAdapter", dataSource="#postgres")


def _data_source(postgres):
    url = _tag("property", name="url", value=postgres.jdbc_url)
    return _tag("bean", url, id="postgres", **{"class": "org.postgresql.ds.PGSimpleDataSource"})


def _plugins(broker):
    plugins = [_tag("statisticsBrokerPlugin")] if broker.statistics else []
    if broker.users:
        plugins += [_authorization(broker.users), _authentication(broker.users)]
    return [_tag("plugins", *plugins)] if plugins else []


def _authentication(users):
    accounts = [
        _tag("authenticationUser", username=user.name, password=user.password, groups=user.name) for user in users
    ]
    return _tag("simpleAuthenticationPlugin", _tag("users", *accounts))


def _authorization(users):
    entries = []
    for user in users:
        grants = [("read", pattern) for pattern in (*user.reads, "ActiveMQ.Advisory.>")]
        grants += [("write", pattern) for pattern in (*user.writes, "ActiveMQ.Advisory.>")]
        entries += [
            _tag("authorizationEntry", admin=user.name, **{kind: pattern, right: user.name})
            for right, pattern in grants
            for kind in ("queue", "topic")
        ]
    rights = _tag("authorizationMap", _tag("authorizationEntries", *entries))
    return _tag("authorizationPlugin", _tag("map", rights))


def _ssl_context(broker):
    if not broker.key_store:
        return []
    stores = {"keyStore": broker.key_store, "trustStore": broker.trust_store}
    attributes = {}
    for name, path in stores.items():
        if path:
            attributes |= {name: f"file:{path}", f"{name}Type": "PKCS12", f"{name}Password": STORE_PASSWORD}
    return [_tag("sslContext", _tag("sslContext", **attributes))]


def _connectors(broker):
    for url in broker.urls:
        options = f"wireFormat.maxFrameSize={broker.max_frame_size}"
        if url == broker.client_auth_url:
            options += "&needClientAuth=true"
        yield _tag("transportConnector", name=urlsplit(url).port, uri=f"{url}?{options}")


def _tag(tag, /, *children, **attributes):
    element = Element(tag, {name: str(value) for name, value in attributes.items()})
    element.extend(children)
    return element
