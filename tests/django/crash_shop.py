"""The victims of tests/sql/crash_run.py, written with Django."""

import sys
import time
import uuid

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction

from jmsframework import JmsApplication, Message, jms_listener
from jmsframework.django import inbox, outbox
from tests.django.support import database
from tests.sql.crash_run import Shop, keep_killing


class DjangoShop(Shop):
    def __init__(self, database_url, broker_url, name):
        super().__init__(database_url, broker_url, name)
        settings.configure(
            INSTALLED_APPS=["jmsframework.django"],
            DATABASES={"default": database(database_url)},
            JMS={"spring.activemq.broker-url": broker_url},
            JMS_OUTBOX={"poll_interval": 0.01, "takeover_after": 0.2},
        )
        django.setup()
        call_command("migrate", verbosity=0)
        connection.close()  # no connection may cross a fork

    def write(self, chance):
        while True:
            event, is_rolled_back = uuid.uuid4().hex, chance.random() < 0.2
            with transaction.atomic():
                self.note("committed", event)
                outbox.send(self.name, event)
                time.sleep(chance.uniform(0, 0.002))
                transaction.set_rollback(is_rolled_back)
            if is_rolled_back:
                self.note("rolled back", event)
            time.sleep(0.015)

    def relay(self, _chance):
        JmsApplication(outbox).run()

    def consume(self, _chance):
        @jms_listener(self.name, concurrency=2)
        def credit(event: str, message: Message):
            with transaction.atomic():
                self.note("effect" if inbox.first_time(self.name, message) else "repeat", event)
            time.sleep(0.005)  # so that kills fall between the commit and the acknowledgement too

        JmsApplication(credit).run()

    def note(self, what, event):
        with connection.cursor() as cursor:
            cursor.execute(f"INSERT INTO {self.name} VALUES (%s, %s)", [what, event])


if __name__ == "__main__":
    keep_killing(DjangoShop, *sys.argv[1:])
