"""What `manage.py jms run` runs. A process that `--workers` or `--reload` starts has yet to set Django up."""

import django
from django.apps import apps

from jmsframework.django.project import project_application

if not apps.ready:
    django.setup()

app = project_application()
