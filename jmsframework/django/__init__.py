"""A Django app: add "jmsframework.django" to INSTALLED_APPS. It needs the extra `django`."""

from typing import TYPE_CHECKING, Any

try:
    import django  # noqa: F401
except ImportError as error:
    raise ImportError(
        'jmsframework.django needs Django. In a clone of jmsframework, run: pip install ".[django]"'
    ) from error

from jmsframework import JmsApplication
from jmsframework.django.project import async_template, inbox, outbox, project_application, template

if TYPE_CHECKING:
    #: What `manage.py jms run` runs.
    app: JmsApplication
else:

    def __getattr__(name: str) -> Any:
        if name != "app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return project_application()


__all__ = ["app", "async_template", "inbox", "outbox", "template"]
