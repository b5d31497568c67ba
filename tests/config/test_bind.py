"""Users' own sections, bound to their own models."""

from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator

from jmsframework.config import Settings
from jmsframework.model.errors import ConfigurationError


class Speed(Enum):
    BULK_RATE = 1
    EXPRESS = 2


@dataclass
class Route:
    country_code: str
    speed: Speed = Speed.EXPRESS
    waits: list[timedelta] = field(default_factory=list)


class Sms(BaseModel):
    api_key: SecretStr
    timeout: timedelta | None = None
    sender: str = Field("shop", alias="from")
    outbox: Path | None = None
    routes: list[Route] = []
    fallback: Route = Route("us")
    by_name: dict[str, Route] = {}
    ports: set[int] = set()
    window: tuple[int, timedelta] | None = None
    extras: dict[str, Any] = {}

    @field_validator("api_key")
    @classmethod
    def _long_enough(cls, key):
        if key.get_secret_value() == "hunter2":
            raise ValueError(f"{key.get_secret_value()} is too well known")
        return key


def test_a_section_binds_by_the_same_rules_as_ours(load, tmp_path):
    settings = load(
        """
        shop.sms:
          apiKey: ${SMS_KEY}
          timeout: 1500
          from: 0123
          outbox: sms
          routes:
            - {country-code: no, speed: bulk-rate, waits: "1s, 2m"}
            - country_code: se
          by-name.Nordic.country-code: dk
          ports: [1]
          window: 3, 1s
          extras: {Tags: [a, b], deep.er: c}
          unknown: ${NEVER_SET}
        """,
        {"SMS_KEY": "k", "SHOP_SMS_PORTS": "2,3", "SHOP_SMS_BY_NAME_NORDIC_SPEED": "1"},
    )

    assert dict(settings.bind("shop.sms", Sms)) == {
        "api_key": SecretStr("k"),
        "timeout": timedelta(seconds=1.5),
        "sender": "0123",
        "outbox": tmp_path / "sms",
        "routes": [Route("no", Speed.BULK_RATE, [timedelta(seconds=1), timedelta(minutes=2)]), Route("se")],
        "fallback": Route("us"),
        "by_name": {"Nordic": Route("dk", Speed.BULK_RATE)},
        "ports": {2, 3},
        "window": (3, timedelta(seconds=1)),
        "extras": {"Tags": ["a", "b"], "deep": {"er": "c"}},
    }


def test_a_dataclass_binds_from_variables_alone_or_from_an_instance(load):
    route = Route("fi", Speed.BULK_RATE, [timedelta(seconds=1)])

    assert load(env={"SHOP_MAIN_ROUTE_COUNTRYCODE": "fi"}).bind("shop.main-route", Route) == Route("fi")
    assert Settings.of({"shop.route": route}).bind("shop.route", Route) == route


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{}", "shop.sms.api-key is required, but not set."),
        ("hunter2", "application.yaml, line 1: shop.sms takes keys, not a value."),
        ("{api-key: hunter2}", "application.yaml, line 1: shop.sms.api-key: ****** is too well known."),
        ("{api-key: k, ports: [1, x]}", "application.yaml, line 1: shop.sms.ports[1] must be a whole number."),
        ("{api-key: k, routes: [{speed: 1}]}", "shop.sms.routes[0].country-code is required, but not set."),
        ("{api-key: k, routes: [{contry: x}]}", "shop.sms.routes[0].country-code is required, but not set."),
    ],
)
def test_an_error_in_a_users_section_names_its_key(load, section, message):
    with pytest.raises(ConfigurationError) as caught:
        load(f"shop.sms: {section}").bind("shop.sms", Sms)

    assert str(caught.value) == message
    assert caught.value.__context__ is None


def test_a_subclass_of_settings_binds_its_own_fields():
    class ShopSettings(Settings):
        main_route: Route

    settings = ShopSettings.of({"main-route.countryCode": "fi"})

    assert settings.with_overrides({"main-route.speed": "bulk_rate"}).main_route == Route("fi", Speed.BULK_RATE)


def test_a_misspelt_key_that_leaves_a_field_at_its_default_is_logged(load, caplog):
    @dataclass
    class Limits:
        timeout: int = 5
        size: int = 1

    settings = load("shop: {timout: 9, size: 2, sizes: 3, colour: red}")

    assert settings.bind("shop", Limits) == Limits(5, 2)
    assert caplog.messages == ["application.yaml, line 1: shop.timout is not a known key. Did you mean shop.timeout?"]
