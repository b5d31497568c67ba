"""Puts a test's settings and fakes in place of an application's own."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from jmsframework import ConfigurationError, Settings
from jmsframework.config.sections import BROKERS_KEY, DEFAULT_BROKER, key_of_broker

# Production's values for these often come from variables and files that a test run does not have.
_UNSET = ["user", "password", "ssl.ca-file", "ssl.cert-file", "ssl.key-file", "ssl.key-password"]
_NO_MANAGEMENT = {"management.server.port": None}
# A test that makes many messages fail should not wait a second for each.
_NO_BRAKE = {"spring.jms.listener.brake-after": 0}


def isolated_settings(given: Settings | None, overrides: Mapping[str, Any], url_for: Callable[[str], str]) -> Settings:
    """The application's settings on the test's brokers. Only the `jms.*` options of its own URLs carry over."""

    def load(values: Mapping[str, Any]) -> Settings:
        if given is not None:
            return given.with_overrides(values)
        return Settings.load(overrides=values)

    def isolating(name: str) -> dict[str, Any]:
        prefix = key_of_broker(name)
        return {f"{prefix}.{key}": None for key in _UNSET} | {f"{prefix}.broker-url": url_for(name)}

    values = isolating(DEFAULT_BROKER) | _NO_MANAGEMENT | _NO_BRAKE
    settings = load(values | dict(overrides) | {BROKERS_KEY: None})  # so far, their keys may not be readable
    if names := settings.names_under(BROKERS_KEY):
        settings = load(
            values | {key: value for name in names for key, value in isolating(name).items()} | dict(overrides)
        )
    urls = {f"{key_of_broker(name)}.broker-url": url_for(name) for name in settings.spring.brokers}
    return settings.with_overrides({key: _with_own_options(url, key, settings) for key, url in urls.items()})


def _with_own_options(url: str, key: str, settings: Settings) -> str:
    own_url = next((text for text in reversed(settings.as_typed(key)) if text != url), "")
    with suppress(ConfigurationError):  # its host may be a variable that only production sets
        own_url = settings.resolve(own_url)
    options = []
    for option in re.findall(r"[?&](jms\.(?!userName|password)[^&)]+)", own_url):
        with suppress(ConfigurationError):
            options.append(settings.resolve(option))
    return "&".join([url, *options])


@contextmanager
def overridden(container: Any, fakes: Mapping[Any, object]) -> Iterator[None]:
    """No singleton keeps the real service during the test, or anything of the test after it."""
    from dependency_injector import providers, wiring

    with ExitStack() as undo:
        undo.callback(container.reset_singletons)
        declared = wiring.ProvidersMap(container)
        for key, fake in fakes.items():
            is_own = any(key is provider for provider in container.traverse())
            provider = key if is_own else isinstance(key, str | providers.Provider) and declared.resolve_provider(key)
            if not isinstance(provider, providers.Provider):
                raise ConfigurationError(
                    f"overrides names {key!r}, which is not in the container. It has: {', '.join(container.providers)}."
                )
            undo.enter_context(provider.override(fake))
            for singleton in container.traverse(types=[providers.BaseSingleton]):
                if provider in singleton.traverse():
                    singleton.reset()
        yield
