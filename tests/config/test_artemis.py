"""A Spring Boot service's `spring.artemis` section works as it is."""

import pytest

from jmsframework import ConfigurationError
from jmsframework.client import ConnectionOptions

SERVICE = """
spring:
  artemis:
    mode: native
    broker-url: tcp://mq:61616
    user: shop
    password: ${SECRET}
    pool: {enabled: true, max-connections: 4}
"""


def test_the_address_the_login_and_the_pool_are_read(load):
    settings = load(SERVICE, {"SECRET": "hunter2", "SPRING_ARTEMIS_POOL_MAX_CONNECTIONS": "5"})

    broker = settings.spring.activemq
    assert (broker.url, broker.user, broker.password.get_secret_value()) == ("tcp://mq:61616", "shop", "hunter2")
    assert broker.pool.max_connections == 5
    assert settings.notices == []
    assert "hunter2" not in f"{settings.effective()} {settings.other_values()}"


@pytest.mark.parametrize(
    ("section", "env", "url"),
    [
        ("{mode: NATIVE}", {}, "tcp://localhost:61616"),
        ("{host: mq, port: '${PORT:5445}'}", {}, "tcp://mq:5445"),
        ("{embedded.enabled: false}", {}, "tcp://localhost:61616"),
        ("{mode: embedded, broker-url: 'tcp://mq:1', user: shop}", {}, "vm://localhost"),
        ("{mode: embedded}", {"SPRING_ARTEMIS_BROKER_URL": "tcp://mq:1"}, "tcp://mq:1"),
    ],
)
def test_the_other_ways_to_name_the_broker(load, section, env, url):
    assert load(f"spring.artemis: {section}", env).spring.activemq.url == url


@pytest.mark.parametrize("section", ["{user: shop}", "{url: 'tcp://mq:61616'}", "{url: mq}", "{broker-url: '${MQ:}'}"])
def test_a_section_that_fails_to_name_its_broker_does_not_start_the_embedded_one(load, section):
    with pytest.raises(ConfigurationError, match="embedded broker does not start"):
        _ = load(f"spring.artemis: {section}").spring.activemq.url


def test_an_unknown_mode_is_refused(load):
    with pytest.raises(ConfigurationError, match=r"line 1: spring\.artemis\.mode must be native or embedded"):
        load("spring.artemis.mode: remote")


def test_of_two_sections_the_stronger_counts_and_neither_lends_its_login(load):
    artemis = "spring.artemis: {broker-url: 'tcp://artemis', user: a}"
    activemq = "spring.activemq: {broker-url: 'tcp://classic', password: b}"

    first = load({"application.yaml": activemq, "application-prod.yaml": artemis}, profiles="prod")
    second = load({"application.yaml": artemis, "application-prod.yaml": activemq}, profiles="prod")

    assert (first.spring.activemq.url, first.spring.activemq.password) == ("tcp://artemis", None)
    assert (second.spring.activemq.url, second.spring.activemq.user) == ("tcp://classic", None)
    assert "spring.artemis is not read" in second.notices[0]


def test_a_key_of_the_embedded_artemis_is_reported(load):
    settings = load("spring.artemis: {mode: embedded, embedded.queues: orders}")

    assert settings.notices == ["application.yaml, line 1: spring.artemis.embedded.queues has no effect here."]


@pytest.mark.parametrize(
    ("url", "addresses"),
    [
        ("tcp://a:1?sslEnabled=true;trustStorePath=t.jks;", ["ssl://a:1"]),
        ("(tcp://a:1,tcp://b:2)?ha=true&sslEnabled=true", ["ssl://a:1", "ssl://b:2"]),
        ("(tcp://a:1?sslEnabled=true,tcp://b:2)?reconnectAttempts=-1", ["ssl://a:1", "tcp://b:2"]),
    ],
)
def test_a_url_in_artemiss_form_names_its_brokers_and_asks_for_tls(url, addresses):
    assert list(map(str, ConnectionOptions.parse(url).url.endpoints)) == addresses


def test_a_login_in_artemiss_url_is_used():
    options = ConnectionOptions.parse("tcp://a:1?user=shop;password=hunter2;clientID=one")

    assert (options.user, options.password, options.client_id) == ("shop", "hunter2", "one")
