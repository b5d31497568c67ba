"""Mistakes in settings and listeners, for `manage.py check`. Nothing here connects."""

import logging

from django.core import checks

from jmsframework import JmsApplication, JmsError
from jmsframework.application.scan_result import naming
from jmsframework.django.databases import inbox_options, outbox_options
from jmsframework.django.project import make_application
from jmsframework.listener.binding import Binder
from jmsframework.messaging.context import MessagingContext


def check_project(**_: object) -> list[checks.CheckMessage]:
    found: list[checks.CheckMessage] = []
    try:
        inbox_options(), outbox_options()
        application = make_application()
        found += [checks.Warning(notice, id="jms.W001") for notice in application.settings.notices]
        context = _quiet_context_of(application)
        found += [checks.Warning(f"In the broker URL: {each}", id="jms.W001") for each in context.options.url.notices()]
    except JmsError as error:
        return [*found, checks.Error(str(error), id="jms.E001")]
    try:
        declared = application.scan()
        # What a container or a class supplies is known only at the start, which may open resources to learn it.
        binder = Binder(application.injectables, None, lambda _kind, _broker: application.template)
        for config, each in declared.listeners:
            if each.function and application.container is None and config.id not in declared.jobs:
                with naming(f"Listener {config.id!r}"):
                    is_batch = config.batch_size is not None
                    binder.bind_handler(each.function, config.converter or context.converter, batch=is_batch)
    except JmsError as error:
        found.append(checks.Error(str(error), id="jms.E002"))
    return found


def _quiet_context_of(application: JmsApplication) -> MessagingContext:
    """A new context logs the notices, which a check reports in its own way."""
    logger, drop = logging.getLogger(MessagingContext.__module__), lambda _: False
    logger.addFilter(drop)
    try:
        return application.template.context
    finally:
        logger.removeFilter(drop)
