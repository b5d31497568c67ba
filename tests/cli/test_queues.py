import pytest

from jmsframework import JmsApplication, JmsTemplate, MapMessage, RetryAfter, jms_listener
from tests.support.activemq import ADMIN
from tests.support.brokers import bodies, collector, template_at
from tests.support.waiting import wait_until

on_vm = pytest.mark.brokers("vm")
over_openwire = pytest.mark.brokers("vm", "activemq-tcp")


@pytest.fixture
def deep(name):
    """Its policy entry makes ActiveMQ limit a browse."""
    return f"priority.{name}"


def numbers(*limits):
    return list(map(str, range(*limits)))


@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_a_message_is_moved_or_deleted_by_its_id_and_the_others_stay_as_they_are(cli, template, name):
    ids = template.send_all(name, list("abcd"))

    assert cli("move", name, f"{name}.to", ids[2], "--yes").out == "Moved 1 message(s).\n"
    assert cli("delete", name, ids[1], "--yes").out == "Deleted 1 message(s).\n"

    assert [(each.body, each.redelivered) for each in template.browse(name)] == [("a", False), ("d", False)]
    assert bodies(template, f"{name}.to") == ["c"]


@over_openwire
def test_a_moved_message_keeps_all_but_its_id(cli, template, name):
    options = {"priority": 7, "correlation_id": "c", "reply_to": "r", "group": "g", "time_to_live": 600}
    first_id = template.send(name, MapMessage({"total": 7}), properties={"n": 7}, **options)
    (before,) = cli("browse", name, "--json").objects

    cli("move", name, f"{name}.to", "--all", "--yes")

    (after,) = cli("browse", f"{name}.to", "--json").objects
    assert after.pop("properties") == {"n": 7, "originalMessageId": first_id}
    assert {key for key in after if after[key] != before[key]} == {"message_id", "destination"}


@over_openwire
def test_a_deep_queue_is_mended_to_its_end_and_keeps_its_order(cli, template, name, deep):
    ids = template.send_all(deep, numbers(1300))
    template.send(deep, "last", properties={"wanted": True})

    cli("delete", deep, ids[1299], "--yes")
    cli("move", deep, f"{name}.wanted", "--selector", "wanted", "--yes")
    cli("move", deep, name, "--all", "--yes")

    assert bodies(template, f"{name}.wanted") == ["last"]
    assert [(each.body, each.redelivered) for each in template.browse(name)] == [(n, False) for n in numbers(1299)]
    assert cli("purge", name, "--yes").out == "Deleted 1299 message(s).\n"
    assert bodies(template, name) == bodies(template, deep) == []


@over_openwire
def test_a_message_is_deleted_from_a_queue_that_has_a_consumer(cli, settings, template, name):
    ids = template.send_all(name, list("abc"))

    with JmsApplication(collector(name, selector="absent")[0], settings=settings):
        outcome = cli("delete", name, ids[1], "ID:it's gone", "--yes", fails=True)

    assert "ID:it's gone was not deleted" in outcome.error
    assert bodies(template, name) == ["a", "c"]


def test_without_statistics_or_a_scheduler_a_deep_queue_and_its_delayed_messages_go(jms, secured_activemq, deep):
    url = secured_activemq.url.replace("//", f"//{ADMIN.name}:{ADMIN.password}@")
    with JmsTemplate.from_url(url) as template:
        template.send(deep, "early", delay=600)
        template.send_all(deep, numbers(700))

        assert "Delete 701 message(s)" in jms("purge", deep, "--url", url, stdin="y\n").err
        assert bodies(template, deep) == []


@on_vm
def test_each_command_asks_first_and_a_mistyped_name_creates_no_queue(cli, template, embedded_broker):
    message_id = template.send("orders", "kept")
    template.send("invoices", "other")

    assert "Delete 1 message(s) from orders at vm://" in cli("purge", "orders", stdin="n\n", fails=True).err
    cli("delete", "orders", message_id, stdin="", fails=True)
    assert "Did you mean invoices?" in cli("move", "orders", "invoces", "--all", stdin="n\n", fails=True).err
    assert "There is no queue ordres" in cli("purge", "ordres", "--yes", fails=True).error

    assert bodies(template, "orders") == ["kept"]
    assert not {"invoces", "ordres"} & set(embedded_broker.statistics().queues)


@on_vm
@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["purge", ">"], "not one queue"),
        (["purge", "orders,other"], "not one queue"),
        (["purge", "topic://orders"], "not one queue"),
        (["move", "orders", "to"], "Say which"),
        (["move", "orders", "to", "--selector", " "], "Say which"),
        (["move", "orders", "to", "ID:1", "--all"], "Say which"),
        (["move", "orders", "orders", "--all"], "another queue"),
        (["move", "orders", "topic://t", "--all"], "another queue"),
        (["move", "orders", "to", "--selector", "a == 1"], "single ="),
    ],
)
def test_a_mistake_changes_nothing(cli, template, arguments, advice):
    template.send("orders", "kept")

    assert advice in cli(*arguments, "--yes", fails=True).error
    assert bodies(template, "orders") == ["kept"]


@pytest.mark.brokers("tcp")
@pytest.mark.parametrize("deliver", [False, True])
def test_a_move_that_loses_its_link_at_the_commit_neither_loses_nor_doubles(jms, broker_url, proxy, name, deliver):
    link = proxy(broker_url)
    with template_at(broker_url) as template:
        template.send_all(name, numbers(1500))
        link.cut_on_commit(deliver=deliver)

        jms("move", name, f"{name}.to", "--all", "--yes", "--url", link.url, fails=True)

        wait_until(lambda: bodies(template, f"{name}.to") + bodies(template, name) == numbers(1500))


def test_a_move_to_a_queue_that_refuses_it_stops_at_the_first_message(jms, secured_activemq, name):
    url = secured_activemq.url.replace("//", "//guest:guest-s3cret@")
    with JmsTemplate.from_url(url) as template:
        template.send_all(f"public.{name}", list("abc"))

        outcome = jms("move", f"public.{name}", f"readonly.{name}", "--all", "--yes", "--url", url, fails=True)

        assert "not authorized" in outcome.error and outcome.out == "Moved 0 message(s).\n"
        assert bodies(template, f"public.{name}") == list("abc")


@pytest.mark.brokers("tcp")
def test_a_moved_parked_message_keeps_the_id_that_an_inbox_goes_by(cli, settings, template, name):
    @jms_listener(name)
    def postpone(text: str):
        raise RetryAfter("2h")

    sent_id = template.send(name, "x")
    with JmsApplication(postpone, settings=settings) as app:
        wait_until(lambda: app.listeners["postpone"].stats().parked)
    cli("move", f"Parked.{name}.1h", f"Parked.{name}.due", "--all", "--yes")

    assert template.receive(f"Parked.{name}.due", timeout=20).properties["originalMessageId"] == sent_id
