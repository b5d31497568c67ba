import uuid

import pytest

from jmsframework.config import Settings
from jmsframework.model.errors import ConfigurationError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${shop.queue-name}.${REGION}", "orders.eu"),
        ("${shop.queueName}", "orders"),
        ("${shop.max-size}", "9"),
        ("${region}", "eu"),
        ("${none:tcp://a:1}", "tcp://a:1"),
        ("${none:${neither:}}", ""),
        ("${REGION:${none}}", "eu"),
        ('${none:{"a": 1}}', '{"a": 1}'),
        ("${shop.${REGION}}", "Europe"),
        ("${mq-url}", "fallback"),
        ("\\${REGION} costs $5 {each}", "${REGION} costs $5 {each}"),
        ("${random.int[7,8]}", "7"),
    ],
)
def test_resolve_expands_keys_variables_and_defaults(load, text, expected):
    settings = load(
        "shop: {queue_name: orders, eu: Europe, max-size: 1}\nmq-url: ${MQ_URL:fallback}",
        {"REGION": "eu", "SHOP_MAX_SIZE": "9"},
    )

    assert settings.resolve(text) == expected


def test_each_random_uuid_is_new():
    first, second = Settings.of().resolve("${random.uuid} ${random.uuid}").split()

    assert uuid.UUID(first) != uuid.UUID(second)


def test_resolve_names_what_is_not_set():
    with pytest.raises(ConfigurationError, match=r"needs \$\{shop.queue\}, which is not set"):
        Settings.of().resolve("${shop.queue}.in")


def chain(link, length):
    return "".join(f"k{n}: {link.replace('NEXT', f'k{n + 1}')}\n" for n in range(length))


FAULTS = {
    "spring.activemq.user -> k0 -> k1 -> k0": "k0: ${k1}\nk1: ${k0}",
    "never closed": "k0: ${k1",
    "more than 32 deep": chain("${NEXT}", 40),
    "more than 1000 placeholders": chain("${NEXT:}${NEXT:}", 20),
    "more than 100000 characters": chain("${NEXT}${NEXT}", 5) + "k5: " + "x" * 10_000,
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_placeholder_that_cannot_end_is_refused(refusal, cause):
    text = refusal("spring.activemq.user: ${k0}\n" + FAULTS[cause])

    assert text.startswith("application.yaml, line 1: spring.activemq.user ")
    assert cause in text


@pytest.mark.parametrize("password", ["a${b}c", "${a", "a\\${b", " a "])
def test_a_password_from_a_variable_or_from_code_is_taken_as_it_is(load, password):
    for settings in (
        load("spring.activemq.password: ${SECRET}", {"SECRET": password}),
        load("", {"SPRING_ACTIVEMQ_PASSWORD": password}),
        Settings.of({"spring.activemq.password": password}),
    ):
        assert settings.spring.activemq.password.get_secret_value() == password


def test_an_error_names_a_passwords_variable_but_no_part_of_a_password(refusal):
    assert "${MQ_SECRET}" in refusal("spring.activemq.password: ${MQ_SECRET}")
    assert "write \\${ for the text itself" in refusal("spring.activemq.password: a${hunter2}")
