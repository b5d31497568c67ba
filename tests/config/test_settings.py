"""Values, notices, masking, and the ways to build settings in code."""

import copy
import json
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from jmsframework.config import Settings, mask_url
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.errors import ConfigurationError

URL = "spring.activemq.broker-url: tcp://127.0.0.1:61616\n"


def value_of(settings, key):
    return {row.key: row.value for row in settings.effective()}[key]


@pytest.mark.parametrize(
    ("typed", "milliseconds"),
    [
        (250, 250),
        ("-1", -1),
        ("1.5s", 1500),
        ("30 S", 30_000),
        ("500us", 0.5),
        ("pt1m0.5s", 60_500),
        ("P1DT1H", 90_000_000),
        ("", 30_000),
        (timedelta(seconds=2), 2000),
    ],
)
def test_durations_are_read_as_spring_reads_them(typed, milliseconds):
    key = "spring.jms.template.receive-timeout"

    assert value_of(Settings.of({key: typed}), key) == milliseconds


@pytest.mark.parametrize(("typed", "mode"), [*enumerate(AckMode), ("2", "client"), ("Dups-OK", "dups_ok")])
def test_an_ack_mode_is_a_name_or_a_number(typed, mode):
    settings = Settings.of({"spring.jms.listener.session.acknowledge-mode": typed})

    assert settings.spring.jms.listener.session.acknowledge_mode is AckMode(mode)


@pytest.mark.parametrize(
    ("key", "typed", "form"),
    [
        *(
            ("spring.activemq.send-timeout", typed, "must be a duration such as 500ms")
            for typed in ["1.5", "P1M", "PT", "00:30", "9" * 400 + "d", "hunter2"]
        ),
        ("spring.activemq.send-timeout", "-1", "must not be negative"),
        ("spring.activemq.pool.enabled", "hunter2", "must be true or false"),
        ("spring.activemq.pool.max-connections", "2.5", "must be a whole number"),
        ("spring.activemq.pool.max-sessions-per-connection", "0", "must be 1 or more"),
        ("spring.activemq.broker-url", "[a, b]", "must be one value"),
        ("spring.activemq.embedded.users[ann]", "${UNSET:}", "must not be empty"),
        ("spring.jms.template.priority", "10", "must be less than or equal to 9"),
        ("spring.jms.template.delivery-mode", "durable", "must be 'persistent' or 'non_persistent'"),
        ("spring.jms.listener.session.acknowledge-mode", "5", "must be 'transacted', 'auto', 'client'"),
        ("spring.jms.declare-queues", "{0: a, 2: b}", "must be numbered from 0"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_bad_value_is_refused_with_its_line_key_and_form(refusal, key, typed, form):
    assert refusal(f"\n# mq\n{key}: {typed}").startswith(f"application.yaml, line 2: {key} {form}")


def test_an_error_names_the_variable_and_the_old_key(refusal):
    assert refusal(env={"SPRING_JMS_LISTENER_CONCURRENCY": "3-10"}) == (
        "variable SPRING_JMS_LISTENER_CONCURRENCY (as spring.jms.listener.concurrency): "
        "spring.jms.listener.min-concurrency must be a whole number."
    )


def test_values_that_contradict_each_other_are_both_located(refusal):
    text = refusal("spring.jms.listener:\n  min-concurrency: 5\n  max-concurrency: 2")

    assert "line 2; application.yaml, line 3: spring.jms.listener: min-concurrency must not be" in text


@pytest.mark.parametrize(
    ("values", "url"),
    [
        ({}, "vm://localhost"),
        ({"embedded.enabled": False}, "tcp://localhost:61616"),
        ({"embedded.enabled": False, "broker-url": ""}, "tcp://localhost:61616"),
        ({"broker-url": " ssl://mq:1 "}, "ssl://mq:1"),
    ],
)
def test_the_url_falls_back_as_in_spring(values, url):
    assert Settings.of({"spring.activemq": values}).spring.activemq.url == url


def test_an_empty_url_does_not_lead_to_the_embedded_broker(load):
    settings = load("spring.activemq.broker-url: ${MQ_URL:}")

    assert settings.notices[0].startswith("application.yaml, line 1: spring.activemq.broker-url is set but")
    with pytest.raises(ConfigurationError, match="set but empty"):
        _ = settings.spring.activemq.url


@pytest.mark.parametrize("key", ["spring.activemq.url", "spring.activemq.broker.url", "spring.activmq.broker-url"])
def test_a_misspelt_url_does_not_lead_to_the_embedded_broker(refusal, key):
    assert f"{key} is not a known key. Did you mean spring.activemq.broker-url?" in refusal(f"{key}: x")


def test_an_empty_management_address_stays_on_loopback_and_port_minus_one_is_off(load):
    server = load("management.server:\n  address: ${ADDRESS:}\n  port: -1").management.server

    assert (server.address, server.port) == ("127.0.0.1", None)


def test_relative_paths_start_at_the_loaded_directory(load, tmp_path):
    activemq = load({"config/application.yaml": "spring.activemq.ssl.ca-file: tls/ca.pem"}).spring.activemq

    assert activemq.ssl.ca_file == tmp_path / "tls/ca.pem"
    assert activemq.embedded.data_dir == tmp_path / "jms-data"


def test_a_relative_data_directory_in_the_url_starts_there_too(load, tmp_path):
    settings = load("spring.activemq.broker-url: vm://a?broker.dataDirectory=my%20data&create=true")

    assert settings.spring.activemq.url == f"vm://a?broker.dataDirectory={tmp_path}/my%20data&create=true"


@pytest.mark.parametrize(
    ("line", "notice"),
    [
        ("spring.activemq.username: a", "Did you mean spring.activemq.user?"),
        ("spring.activemq.max-connections: 2", "Did you mean spring.activemq.pool.max-connections?"),
        ("spring.jms.listner.auto-startup: no", "Did you mean spring.jms.listener.auto-startup?"),
        ("sprng.jms.client-id: a", "Did you mean spring.jms.client-id?"),
        ("spring.jms.vendor.colour: red", "spring.jms.vendor.colour is not a known key."),
        ("spring.jms.cache.enabled: true", "sessions are pooled, under spring.activemq.pool."),
        ("spring.activemq.packages.trusted: [a, b]", "no Java class is ever loaded from a message."),
        ("spring.activemq.pool.expiryTimeout: 0", "Spring Boot 2.1 removed it."),
        ("spring.jms.listener: {acknowledge-mode: client, session.transacted: true}", "transacted is true."),
        ("spring.jms.template: {qos-enabled: false, priority: 9}", "qos-enabled is false."),
        ("spring.activemq.pool: {enabled: false, max-connections: 9}", "pool.enabled is false."),
        ("spring.activemq.pool: {block-if-full: no, block-if-full-timeout: 30_000}", "block-if-full is false."),
        ("spring.activemq.ssl.ca-file: ca.pem", "the link is not encrypted."),
        ("spring.activemq.password: ENC(c2VjcmV0)", "is used as it is. Set it from a variable instead."),
        ("spring.activemq.password: 'a '", "white space, which counts as part of it."),
        ("spring.activemq.user: '\"a\"'", "is in quotes, which count as part of it here."),
    ],
)
def test_a_key_that_does_not_do_what_it_seems_to_is_reported_once(load, line, notice):
    [text] = load(URL + line).notices

    assert text.startswith("application.yaml, line 2")
    assert text.endswith(notice)


def test_a_key_that_a_document_sets_twice_is_reported(load):
    file = "spring.activemq.broker-url=tcp://a\nspring.activemq.brokerUrl=tcp://b"

    settings = load({"application.properties": file})

    assert settings.spring.activemq.url == "tcp://b"
    assert settings.notices == [
        "application.properties, line 1: spring.activemq.broker-url has no effect: "
        "it is set again in application.properties, line 2."
    ]


def test_no_limit_on_sessions_is_printed_as_it_was_typed():
    key = "spring.activemq.pool.max-sessions-per-connection"

    assert (key, -1, "code") in Settings.of({key: -1}).effective()


def test_keys_that_work_or_belong_to_others_are_not_reported(load):
    settings = load(
        """
        spring.jmx.enabled: true
        spring.rabbitmq.password: ${UNSET}
        spring.application.admin.enabled: true
        spring.activemq.in-memory: true
        spring.jms.declare-queues: [a, b]
        management.endpoints.web.exposure.include: "*"
        """,
        {"SPRING_JMS_DECLARE_QUEUES": "c", "SPRING": "1", "_": "python"},
    )

    assert settings.notices == []


def test_effective_tells_where_each_value_came_from(load):
    rows = load(URL + "spring.activemq.password: a", {"SPRING_JMS_CLIENTID": "one"}).effective()

    assert ("spring.activemq.password", "******", "application.yaml, line 2") in rows
    assert ("spring.jms.client-id", "one", "variable SPRING_JMS_CLIENTID") in rows
    assert ("spring.activemq.close-timeout", 15_000, "default") in rows


def test_no_way_of_printing_settings_shows_a_password():
    secrets = {
        "broker-url": "failover:(ssl://me:hunter2@a:1?keyStorePassword=hunter2)?jms.password=hunter2",
        "password": "hunter2",
        "ssl.key-password": "hunter2",
        "embedded": {"users.ann": "hunter2", "connectors": ["ssl://a:1?password=hunter2"]},
    }
    settings = Settings.of({"spring.activemq": secrets, "shop.token": "hunter2"})

    printed = f"{settings} {settings!r} {settings.effective()} {settings.model_dump_json()}"
    assert "hunter2" not in printed + repr(settings.__pydantic_private__)
    assert json.dumps(settings.effective(show_secrets=True)).count("hunter2") == 7


@pytest.mark.parametrize(
    "url",
    [
        "tcp://me:{}@mq:61616",
        "me:{}@mq:61616",
        "tcp://mq:61616?jms.userName=me@example.test&jms.password={}&soTimeout=5",
        "failover:(tcp://a:1,ssl://me:{}@b:2)?randomize=false",
        "failover:(ssl://a:1?trustStorePassword={},ssl://b:2)",
        "failover:(ssl://a:1?KEYPASSWORD={})?timeout=5",
    ],
)
@given(password=st.text("xy@:,&#%( ", min_size=1, max_size=8))
def test_masking_hides_the_password_and_nothing_else(url, password):
    assert mask_url(url.format(password)) == url.format("******")


def test_of_reads_neither_files_nor_variables_but_the_constructor_does(tmp_path, monkeypatch):
    (tmp_path / "application.yaml").write_text("spring.activemq: {user: file, pool.max-connections: 2}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPRING_JMS_CLIENT_ID", "variable")
    values = {"activemq": {"pool": {"max_connections": 3}}}

    alone, stacked = Settings.of({"spring": values}).spring, Settings(spring=values).spring

    assert (alone.activemq.user, alone.jms.client_id, alone.activemq.pool.max_connections) == (None, None, 3)
    assert (stacked.activemq.user, stacked.jms.client_id) == ("file", "variable")
    assert stacked.activemq.pool.max_connections == 3


def test_settings_can_be_rebuilt_from_their_own_parts():
    settings = Settings.of({"spring.activemq": {"password": "a", "send-timeout": "2s", "embedded.users.b": "c"}})

    assert Settings.of({"spring": settings.spring}).spring == settings.spring
    assert Settings.of(settings.model_dump()).spring == settings.spring
    assert copy.deepcopy(settings) == settings


def test_with_overrides_changes_a_copy_and_keeps_the_rest(load):
    settings = load(URL + "shop.name: a\nspring.jms.client-id: ${shop.name}\nspring.activemq.embedded.users.b: c")

    changed = settings.with_overrides(
        {"shop.name": "b", "spring.activemq": {"brokerUrl": None, "embedded.users": None}}
    )

    assert (changed.spring.jms.client_id, changed.resolve("${shop.name}")) == ("b", "b")
    assert (changed.spring.activemq.url, changed.spring.activemq.embedded.users) == ("vm://localhost", {})
    assert settings.spring.jms.client_id == "a"


def test_settings_are_frozen():
    with pytest.raises(ValidationError, match="frozen"):
        Settings.of().spring.activemq.user = "other"
