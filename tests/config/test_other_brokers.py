"""The embedded broker is used only where nothing points at another."""

import sys

import pytest

from jmsframework import ConfigurationError, JmsTemplate

URL = "spring.activemq.broker-url"
EMBEDDED = "vm://localhost"

# The files, the variables, and what the error says.
SIGNS = [
    ("spring.jms.jndi-name: java:/Mq", {}, "there is no JNDI"),
    ("spring.config.import: 'optional:configserver:http://me:hunter2@config'", {}, "configserver:"),
    ({}, {"SPRING_CONFIG_IMPORT": "optional:nacos:mq.yaml"}, "nacos:mq.yaml is not read"),
    ("spring.cloud.config.uri: http://config", {}, "configuration servers"),
    ({}, {"SPRING_CLOUD_NACOS_CONFIG_SERVER_ADDR": "nacos"}, "configuration servers"),
    ("apollo.bootstrap.enabled: true", {}, "configuration servers"),
    ("ibm.mq.queue-manager: QM1", {}, "only ActiveMQ"),
    ({"bootstrap.yml": "spring:\n  cloud:\n    config.uri: http://config"}, {}, "bootstrap.yml seems to name"),
    ({".env": "export SPRING_ACTIVEMQ_BROKER_URL=tcp://mq"}, {}, ".env seems to name"),
    ({"application.yaml.txt": f"{URL}: tcp://mq".encode("utf-16")}, {}, "application.yaml.txt seems to name"),
    ({"src/main/resources/application.yml": f"{URL}: tcp://mq"}, {}, "resources/application.yml seems to name"),
    ({}, {"SPRING_PROFILES_ACTIVE": "prod"}, "The profile prod is active, but no settings file"),
    ({"application-prod.yaml": f"{URL}: tcp://mq"}, {"SPRING_PROFILES_ACTIVE": "live"}, "The profile live is active"),
    ({"application.yaml": "", "application-prod.yaml": ""}, {"SPRING_PROFILES_ACTIVE": "prdo"}, "Did you mean prod?"),
    ({}, {"SPRING_PROFILE_ACTIVE": "prod"}, "is spring.profiles.active"),
    ({}, {"SPRING_CONFIG_NAME": "shop"}, "spring.config.name is set, but no settings file"),
    ({}, {"SPRING_CONFIG_LOCATION": "optional:etc/"}, "spring.config.location is set"),
    ("spring.config.additional-location: etc/", {}, "has no effect in a file"),
    ("activemq.broker-url: tcp://mq", {}, "line 1: activemq.broker-url seems to name"),
    ("spring.broker-url: tcp://mq", {}, "line 1: spring.broker-url seems to name"),
    ("shop.mq: ${MQ:failover:(tcp://a,tcp://b)}", {}, "line 1: shop.mq seems to name"),
    ({}, {"ACTIVEMQ_HOST": "mq"}, "variable ACTIVEMQ_HOST"),
    ({}, {"MQ_URL": "tcp://me:hunter2@mq:61616"}, "variable MQ_URL"),
    ("spring.activemq: {user: admin, password: hunter2}", {}, "spring.activemq.user is set"),
    ("spring.activemq.ssl.ca-file: ca.pem", {}, "spring.activemq.ssl.ca-file is set"),
]


@pytest.mark.parametrize(("files", "env", "cause"), SIGNS, ids=[cause for _, _, cause in SIGNS])
def test_a_sign_of_another_broker_keeps_the_embedded_one_from_starting_unless_it_is_named(load, files, env, cause):
    settings = load(files, env)

    with pytest.raises(ConfigurationError) as refused:
        JmsTemplate.from_settings(settings)

    assert cause in str(refused.value)
    assert URL in str(refused.value)
    assert "hunter2" not in str(refused.value)
    assert settings.with_overrides({URL: EMBEDDED}).spring.activemq.url == EMBEDDED


@pytest.mark.parametrize(
    ("files", "env"),
    [
        ({}, {}),
        ("shop.name: tea", {"SPRING_PROFILES_ACTIVE": "dev"}),
        ({"application-prod.yaml": f"{URL}: tcp://mq:61616"}, {}),
        ("spring.config.activate.on-profile: prod\nspring.artemis.host: mq", {}),
        ("spring.cloud.config: {enabled: false, uri: 'http://config'}", {}),
        ("spring.jms.jndi-name: ${JNDI:}", {}),
        ("spring.config.import: optional:local.yaml", {}),
        ("spring.activemq.embedded.connectors: ['tcp://127.0.0.1:61616']", {}),
        ("spring.activemq: {user: me, password: a, embedded.users.me: a}", {}),
        ({".env": "CELERY_BROKER_URL=redis://cache\n# SPRING_ACTIVEMQ_BROKER_URL=tcp://mq"}, {}),
        ({".env": "BROKER_URL=amqp://rabbit\nCLOUD_REGION=eu"}, {}),
        ({}, {"ACTIVEMQ_HOME": "/opt/mq", "DOCKER_HOST": "tcp://docker:2375", "CELERY_BROKER_URL": "amqp://rabbit"}),
    ],
)
def test_what_points_at_no_broker_leaves_the_embedded_one(load, files, env):
    assert load(files, env).spring.activemq.url == EMBEDDED


@pytest.mark.parametrize("weaker", [f"{URL}: tcp://dev", f"{URL}: {EMBEDDED}", "spring.activemq.in-memory: false"])
def test_another_address_in_a_stronger_source_overrules_the_url(load, weaker):
    line = "spring.jms.jndi-name: java:/Mq"
    settings = load({"application.yaml": weaker, "application-prod.yaml": line}, profiles="prod")

    with pytest.raises(ConfigurationError, match=r"application-prod\.yaml, line 1: .* names the broker"):
        JmsTemplate.from_settings(settings)


def test_beside_the_url_another_address_is_only_reported(load):
    settings = load(f"ibm.mq.queue-manager: QM1\n{URL}: tcp://mq")

    assert settings.spring.activemq.url == "tcp://mq"
    assert settings.notices == ["application.yaml, line 1: ibm.mq is not read: only ActiveMQ is supported."]


def test_a_java_style_argument_is_a_sign_unless_the_program_passes_it_on(load, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["worker.py", "--spring.profiles.active=dev"])

    with pytest.raises(ConfigurationError, match="Set the variable SPRING_PROFILES_ACTIVE"):
        JmsTemplate.from_settings(load("shop.name: tea"))
    assert load("shop.name: tea", profiles="dev").spring.activemq.url == EMBEDDED
