"""The keys under `spring.jms.brokers`. Nothing here connects."""

import pytest

from jmsframework import ConfigurationError, JmsApplication, Settings

DEFAULT = {"spring.activemq.broker-url": "vm://shop"}


def test_a_variable_overrides_or_adds_a_broker(tmp_path):
    (tmp_path / "application.yaml").write_text("spring.jms.brokers.old-shop:\n  broker-url: vm://a\n  user: ann\n")
    environ = {"SPRING_JMS_BROKERS_OLDSHOP_BROKER_URL": "vm://b", "SPRING_JMS_BROKERS_NEW_BROKERURL": "vm://c"}

    brokers = Settings.load(tmp_path, environ=environ).spring.jms.brokers

    assert {name: (each.url, each.user) for name, each in brokers.items()} == {
        "old-shop": ("vm://b", "ann"),
        "new": ("vm://c", None),
    }
    assert brokers["new"].embedded.data_dir == tmp_path / "jms-data"


def test_its_keys_are_shown_with_their_origins_and_no_secret():
    keys = {"broker-url": "tcp://ann:hunter2@127.0.0.1:1", "password": "hunter2"}
    settings = Settings.of(DEFAULT | {"spring.jms.brokers.old": keys})

    origins = {key: origin for key, _, origin in settings.effective()}
    assert (origins["spring.jms.brokers.old.password"], origins["spring.jms.brokers.old.user"]) == ("code", "default")
    assert "hunter2" not in f"{settings.effective()} {settings.other_values()} {settings!r}"


@pytest.mark.parametrize(
    ("key", "notice"),
    [
        ("pasword", "Did you mean spring.jms.brokers.old.password?"),
        ("ssl.ca-file", "spring.jms.brokers.old.ssl.ca-file has no effect: the broker URL is not ssl://"),
        ("embedded.connectors", "has no effect: it counts only under spring.activemq"),
    ],
)
def test_a_key_that_does_nothing_is_reported(key, notice):
    [reported] = Settings.of(DEFAULT | {"spring.jms.brokers.old": {"broker-url": "vm://old", key: "x"}}).notices

    assert notice in reported


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (DEFAULT | {"spring.jms.brokers.old.user": "ann"}, r"'old' has no URL. Set spring.jms.brokers.old.broker-url"),
        (DEFAULT | {"spring.jms.brokers.old.broker-url": ""}, "'old' has no URL"),
        (DEFAULT | {"spring.jms.brokers.old.url": "vm://old"}, "'old' has no URL"),
        (DEFAULT | {"spring.jms.brokers.default.broker-url": "vm://old"}, "stands for spring.activemq"),
        (DEFAULT | {"spring.jms.brokers.old.send-timeout": "soon"}, "spring.jms.brokers.old.send-timeout must be"),
        ({"spring.jms.brokers.old.broker-url": "vm://old"}, "the default one has no URL"),
    ],
)
def test_no_message_goes_to_a_broker_that_was_not_named(values, cause):
    with pytest.raises(ConfigurationError, match=cause):
        JmsApplication(settings=Settings.of(values)).scan()
