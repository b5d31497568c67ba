"""`jms config`, for the user's own sections and for editors."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from jmsframework import Settings
from tests.support.processes import PROJECT_ROOT

MASK = "******"


@pytest.fixture
def schema(jms):
    return json.loads(jms("config", "--schema").out)


def mistakes(schema, document):
    return [".".join(map(str, error.path)) for error in Draft202012Validator(schema).iter_errors(document)]


def nested(key, value):
    for name in reversed(key.split(".")):
        value = {name: value}
    return value


def test_own_sections_are_shown_as_they_are_in_force(jms, write, monkeypatch):
    write(
        "application.yaml",
        """
        spring.application.name: shop
        shop:
          sms: {sender: "0123", max-tries: 2}
          queue: ${spring.application.name}.orders
          regions: [eu, us, cn]
          home: ${NOT_SET}
        """,
    )
    write("application-prod.yaml", "shop.regions: [br]")
    monkeypatch.setenv("SHOP_SMS_MAX_TRIES", "5")
    monkeypatch.setenv("LOGGING_LEVEL_AUTH", "debug")

    rows = [line.split("\t") for line in jms("config", "--profile", "prod").out.splitlines()]
    own = {key: (value, origin) for key, value, origin in rows[1:] if not key.startswith(("spring.", "management."))}

    assert {key: value for key, (value, _) in own.items()} == {
        "shop.sms.sender": "0123",
        "shop.sms.max-tries": "5",
        "shop.queue": "shop.orders",
        "shop.regions.0": "br",
        "shop.home": "${NOT_SET}",
        "logging.level.auth": "debug",
    }
    assert own["shop.sms.max-tries"][1] == "variable SHOP_SMS_MAX_TRIES"
    assert "cannot be expanded" in own["shop.home"][1]
    assert [key for key, _, _ in rows].count("spring.application.name") == 1


def test_no_secret_of_an_own_section_is_shown_unless_asked(jms, write, monkeypatch):
    write("mounted/shop.mounted", "s3cret")
    write(
        "application.yaml",
        """
        spring.config.import: configtree:mounted/
        spring.activemq.pasword: s3cret
        spring.activemq.broker-url: vm://localhost
        shop:
          apiKey: s3cret
          credentials: {bank: s3cret}
          copied: x-${shop.apiKey}
          from-variable: ${SOMETHING:nothing}
          overridden: nothing
          fallback: ${DB_PASSWORD:s3cret}
          database: postgresql://me:s3cret@db/shop
          jdbc: jdbc:sqlserver://db;user=me;pwd=s3cret
          callback: https://example.com/?a=1&access_token=s3cret
          repository: https://s3cret@example.com/
          header: Bearer s3cret
          tight: {password:s3cret}
        """,
    )
    monkeypatch.setenv("SOMETHING", "s3cret")
    monkeypatch.setenv("SHOP_OVERRIDDEN", "s3cret")

    table, (masked,) = jms("config"), jms("config", "--json").objects
    (shown,) = jms("config", "--json", "--show-secrets").objects

    assert "s3cret" not in table.out + table.err + str(masked)
    assert (masked["shop.apiKey"], masked["shop.database"]) == (MASK, f"postgresql://me:{MASK}@db/shop")
    assert str(shown).count("s3cret") == 13


def test_the_schema_has_every_key_with_its_default(schema):
    Draft202012Validator.check_schema(schema)

    for key, default, _ in Settings.of().effective():
        node = schema
        for name in key.split("."):
            node = node["properties"][name]
            node = schema["$defs"][node["$ref"].rpartition("/")[2]] | node if "$ref" in node else node
        assert node["default"] == default or key.endswith("data-dir"), key
        assert mistakes(schema, nested(key, default)) == mistakes(schema, nested(key, "${A}") if default else {}) == []


def test_the_schema_accepts_the_files_of_java_services(schema):
    cases = PROJECT_ROOT / "tests" / "config" / "cases"
    files = [file for file in cases.rglob("*.y*ml") if "error" not in str(file.relative_to(cases))]

    assert len(files) > 10
    for file in files:
        for document in yaml.safe_load_all(file.read_text("utf-8", "replace")):
            assert mistakes(schema, document) == [], file


@pytest.mark.parametrize(
    ("key", "right", "wrong"),
    [
        ("spring.activemq.send-timeout", "PT30S", "30 seconds"),
        ("spring.activemq.pool.max-connections", "8", 0),
        ("spring.activemq.pool.enabled", "Yes", "maybe"),
        ("spring.activemq.password", 1234, ["a"]),
        ("spring.activemq.max-transaction-size", "1GB", True),
        ("spring.jms.template.delivery-mode", "NON_PERSISTENT", "fast"),
        ("logging.level.shop", "WARN", "loud"),
        ("logging.structured.format.console", "ecs", "json"),
    ],
)
def test_the_schema_tells_a_right_value_from_a_wrong_one(schema, key, right, wrong):
    assert mistakes(schema, nested(key, right)) == []
    assert mistakes(schema, nested(key, wrong)) == [key]
