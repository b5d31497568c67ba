"""Copied into the example project, and run there under pytest-django."""

import pytest
from django.conf import settings
from django.db import transaction
from loyalty.models import Credit

from jmsframework import JmsTemplate
from jmsframework.django import app, outbox, template
from tests.support.waiting import wait_until

with JmsTemplate.from_url(settings.REAL_URL) as while_collecting:
    while_collecting.send("q", "text")


def order(client):
    assert (Credit.objects.count(), outbox.pending()) == (0, 0)  # nothing has leaked
    client.post("/orders", {"customer": "ann", "cents": 2500})


@pytest.mark.parametrize("_round", range(2))
def test_in_a_transaction(jms, db, client, _round):
    jms.start(app)
    order(client)
    jms.wait_until_idle()

    assert Credit.objects.get().points == 25


@pytest.mark.parametrize("_round", range(2))
def test_handlers_run_alongside_a_transactional_test(jms, transactional_db, client, _round):
    jms.start(app)
    order(client)

    wait_until(Credit.objects.exists)


@pytest.mark.django_db
def test_a_test_that_polls_is_told_why_nothing_happens(jms, caplog, monkeypatch):
    monkeypatch.setattr("jmsframework.django.lending._WARN_AFTER_SECONDS", 0)
    jms.start(app)
    with transaction.atomic():
        jms.fire("let_old_points_lapse")

    wait_until(lambda: "jms.wait_until_idle()" in caplog.text)


@pytest.mark.django_db
def test_without_the_fixture(client):
    order(client)
    template.send("q", "text")

    assert outbox.pending() == 1


def test_without_a_database(jms):
    jms.start(app)
    template.send("q", "text")
    jms.wait_until_idle()

    assert jms.payloads("q") == ["text"]
