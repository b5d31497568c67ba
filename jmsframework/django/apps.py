"""What installing the app changes in the process."""

from django.apps import AppConfig
from django.core import checks
from django.core.signals import setting_changed
from django.db.backends.signals import connection_created

from jmsframework.client import ConnectionOptions
from jmsframework.config.loading import use_project
from jmsframework.django.checks import check_project
from jmsframework.django.project import describe_project, follow_setting
from jmsframework.django.test_runs import is_test_run, note_connection, test_broker_url

# Here and not in `ready`, since another app's models or `ready` may come first, and load settings or send.
use_project(describe_project)
ConnectionOptions.find_detour = lambda: ConnectionOptions.parse(test_broker_url()) if is_test_run() else None


class JmsConfig(AppConfig):
    name = "jmsframework.django"
    label = "jmsframework"
    verbose_name = "JMS"

    def ready(self) -> None:
        checks.register(check_project, "jms")
        setting_changed.connect(follow_setting)
        connection_created.connect(note_connection)
