"""Puts a test's settings and fakes in place of an application's own."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from jmsframework import ConfigurationError, Settings
from jmsframework.config.sections import URL_KEY

# Production's values for these often come from variables and files that a test run does not have.
_UNSET = dict.fromkeys(
    [
        "spring.activemq.user",
        "spring.activemq.password",
        *(f"spring.activemq.ssl.{name}" for name in ("ca-file", "cert-file", "key-file", "key-password")),
        "management.server.port",
    ]
)
# A test that makes many messages fail should not wait a second for each.
_NO_BRAKE = {"spring.jms.listener.brake-after": 0}


def isolated_settings(given: Settings | None, overrides: Mapping[str, Any], url: str) -> Settings:
    """The application's settings on the test's broker. Only the `jms.*` options of its own URL carry over."""

    def load(values: Mapping[str, Any]) -> Settings:
        if given is not None:
            return given.with_overrides(values)
        return Settings.load(overrides=values)

    settings = load(_UNSET | _NO_BRAKE | {URL_KEY: url} | dict(overrides))
    own_url = next((text for text in reversed(settings.as_typed(URL_KEY)) if text != url), "")
    with suppress(ConfigurationError):  # its host may be a variable that only production sets
        own_url = settings.resolve(own_url)
    options = []
    for option in re.findall(r"[?&](jms\.(?!userName|password)[^&)]+)", own_url):
        with suppress(ConfigurationError):
            options.append(settings.resolve(option))
    return settings.with_overrides({URL_KEY: "&".join([url, *options])})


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
