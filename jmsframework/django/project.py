"""The one application of a Django project, made from its settings and its installed apps."""

import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings
from django.utils.module_loading import import_string, module_has_submodule

from jmsframework import AsyncJmsTemplate, ConfigurationError, IllegalStateError, JmsApplication, JmsTemplate, Settings
from jmsframework.application.scanning import OptionalModule
from jmsframework.config.loading import Project
from jmsframework.config.properties import from_mapping
from jmsframework.django.databases import Inbox, Outbox
from jmsframework.django.test_runs import IN_MEMORY_URL, is_test_run
from jmsframework.messaging.operations import Operations

_application: "_ProjectApplication | None" = None
_lock = threading.Lock()


class _ProjectApplication(JmsApplication):
    @cached_property
    def settings(self) -> Settings:
        if self.given_settings is None and is_test_run():  # which need not have production's variables and key files
            from jmsframework.testing.overrides import isolated_settings

            return isolated_settings(None, {}, lambda _: IN_MEMORY_URL)
        return super().settings

    def operations_for(self, *, is_async: bool) -> Operations:
        if not self._is_started:  # views go on sending after a test has stopped the application
            self._context.reopen(self._context.loop)
        return (self.async_template if is_async else self.template)._operations


class _ProjectTemplate:
    """Finds its settings at each use. So importing a view reads none, and `check` gets to report their mistakes."""

    _owns_pool = False

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> Operations:
        if name != "_operations":
            raise AttributeError(f"A template has no attribute {name!r}")
        return project_application().operations_for(is_async=isinstance(self, AsyncJmsTemplate))


class _Template(_ProjectTemplate, JmsTemplate):
    pass


class _AsyncTemplate(_ProjectTemplate, AsyncJmsTemplate):
    pass


template: JmsTemplate = _Template()
async_template: AsyncJmsTemplate = _AsyncTemplate()
outbox, inbox = Outbox(template), Inbox()


def project_application() -> _ProjectApplication:
    global _application
    if _application is None:
        new = make_application()  # outside the lock, since it imports user code
        with _lock:
            _application = _application or new
    return _application


def make_application() -> _ProjectApplication:
    if not apps.is_installed("jmsframework.django"):
        raise ConfigurationError('Add "jmsframework.django" to INSTALLED_APPS.')
    # Some apps keep their signal receivers under this name, so such a module may have nothing for us.
    modules = [
        OptionalModule(f"{each.name}.listeners")
        for each in apps.get_app_configs()
        if module_has_submodule(each.module, "listeners")
    ]
    return _ProjectApplication(
        *modules,
        outbox,
        container=_named_by("JMS_CONTAINER"),
        converter=_named_by("JMS_CONVERTER"),
        error_handler=_named_by("JMS_ERROR_HANDLER"),
    )


def follow_setting(setting: str, **_: object) -> None:
    """For `override_settings(JMS=...)`. A running application keeps the settings that it started with."""
    if setting == "JMS" and _application is not None:
        with suppress(IllegalStateError):
            _application.reconfigure(_application.given_settings)


def describe_project() -> Project:
    values = getattr(settings, "JMS", {})
    if not isinstance(values, Mapping):
        raise ConfigurationError(
            f"settings.JMS is a {type(values).__name__}. Make it a dict, such as "
            '{"spring.activemq.broker-url": "tcp://localhost:61616"}.'
        )
    for key in map(str, values):
        if key.isupper() and "." not in key:  # passed over, a BROKER_URL would leave messages on the embedded broker
            raise ConfigurationError(
                f"settings.JMS: {key} is not a known key. Use Spring's keys, such as spring.activemq.broker-url."
            )
    # A None, as from os.environ.get, must not undo what a file says.
    return Project(_folder(), [each for each in from_mapping(values, "settings.JMS") if each.value is not None])


def _folder() -> Path | None:
    """The one with manage.py, whichever server runs the project and wherever it was started."""
    # Under `override_settings`, SETTINGS_MODULE is None.
    name = getattr(settings, "SETTINGS_MODULE", None) or os.environ.get(ENVIRONMENT_VARIABLE, "")
    file = getattr(sys.modules.get(name), "__file__", None)
    folders = Path(file).resolve().parents if file else ()
    found = next((each for each in folders if (each / "manage.py").exists()), getattr(settings, "BASE_DIR", None))
    return Path(found).resolve() if found else None


def _named_by(setting: str) -> Any:
    """The object that a setting gives by its dotted path. A class stands for an object of it."""
    if (value := getattr(settings, setting, None)) is None:
        return None
    try:
        found = import_string(value) if isinstance(value, str) else value
    except ImportError as error:
        raise ConfigurationError(f"settings.{setting} names {value!r}, which cannot be imported: {error}") from error
    return found() if isinstance(found, type) else found
