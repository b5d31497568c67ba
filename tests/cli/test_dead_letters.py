import os
import pty
import subprocess
import sys
from functools import partial
from unittest.mock import ANY

import pytest

from jmsframework import JmsApplication, JmsTemplate, MapMessage, Message, ObjectMessage, Retry, jms_listener
from tests.support.brokers import application_at, bodies, template_at
from tests.support.dead_letters import dead_letters
from tests.support.waiting import wait_until

NO_RETRY = Retry(max_redeliveries=0)


def failing(destination, **options):
    @jms_listener(destination, retry=NO_RETRY, **options)
    def fail(message: Message):
        raise ValueError("no such number")

    return fail


def kill(settings, name, destination, payload, **options):
    """Have a message fail, and give its id."""
    with JmsApplication(failing(destination), settings=settings) as app:
        message_id = app.template.send(destination, payload, **options)
        dead_letters(app.template, name)
    return message_id


def listed(cli, origin):
    return cli("dlq", "list", "--from", origin, "--json").objects


@pytest.fixture
def own_dlq(cli, name):
    """`jms dlq` on a dead letter queue that no other test uses. Its policy entry makes ActiveMQ limit a browse."""
    return lambda *arguments, **options: cli("dlq", *arguments, "--dlq", f"priority.DLQ.{name}", **options)


def bury(template, name, payloads):
    return template.send_all(f"priority.DLQ.{name}", payloads, properties={"originalDestination": f"queue://{name}"})


def test_a_dead_letter_is_found_read_and_replayed_as_it_was_sent(cli, settings, template, name):
    properties = {"outboxId": "42", "region": "EU"}
    first_id = kill(settings, name, name, "sms", properties=properties, priority=7, correlation_id="c", reply_to="r")

    (letter,) = listed(cli, name)
    assert letter["cause"].startswith("ValueError: no such number")
    assert f"queue://{name}\tValueError: no such number" in cli("dlq", "list").out
    shown = cli("dlq", "show", letter["message_id"]).out
    assert "no such number" in shown and shown.endswith("\nsms\n")

    cli("dlq", "replay", letter["message_id"])

    again = template.receive(name)
    assert (again.body, again.priority, again.correlation_id, again.reply_to.name) == ("sms", 7, "c", "r")
    assert again.properties.pop("dlqReplayedAt").endswith("Z")
    assert again.properties == properties | {"originalMessageId": first_id}
    assert again.timestamp == letter["timestamp"]
    assert listed(cli, name) == []


@pytest.mark.brokers("vm", "activemq-tcp")
def test_a_message_that_dies_again_keeps_its_first_id_and_its_bytes(cli, settings, template, name):
    first_id = kill(settings, name, name, ObjectMessage("serialized"), properties={"n": 7}, group="g", persistent=False)
    with JmsApplication(failing(name), settings=settings):
        assert cli("dlq", "replay", "--from", name).out.count("Replayed") == 1
        dead_letters(template, name)
    cli("dlq", "replay", "--from", name)

    again = template.receive(name)
    assert (type(again), again.body, again.group) == (ObjectMessage, "serialized", "g")
    assert again.properties == {"n": 7, "originalMessageId": first_id, "dlqReplayedAt": ANY}


def test_a_virtual_topics_event_goes_back_to_the_consumer_that_failed_alone(cli, settings, template, name):
    topic, handled = f"VirtualTopic.{name}", []

    @jms_listener(f"Consumer.mail.{topic}")
    def mail(event: str):
        handled.append(event)

    with JmsApplication(mail, failing(f"Consumer.sms.{topic}"), settings=settings) as app:
        logged_id = app.template.send(f"topic://{topic}", "login")
        wait_until(lambda: handled and dead_letters(template, name))

    assert "no such number" in cli("dlq", "show", logged_id).out
    cli("dlq", "replay", logged_id)

    assert template.receive(f"Consumer.sms.{topic}").body == "login"
    assert list(template.browse(f"Consumer.mail.{topic}")) == []


@pytest.mark.brokers("vm")
@pytest.mark.parametrize("command", [["replay"], ["purge", "--yes"]])
def test_of_two_letters_with_one_id_the_one_that_was_named_is_taken(cli, template, command):
    first, second = (f"Consumer.{each}.VirtualTopic.login" for each in "ab")
    for queue in (first, second):
        template.receive(queue, timeout=0)
    shared_id = template.send("topic://VirtualTopic.login", "login", time_to_live=0.001)
    for queue in (first, second):
        wait_until(lambda queue=queue: not template.receive(queue, selector="absent", timeout=0) and listed(cli, queue))
    assert [each["message_id"] for each in cli("dlq", "list", "--json").objects] == [shared_id] * 2

    cli("dlq", *command, "--from", second)

    assert [each["origin"] for each in cli("dlq", "list", "--json").objects] == [f"queue://{first}"]


def test_an_empty_list_names_the_broker_that_was_asked(jms):
    assert "no dead letters on ActiveMQ.DLQ at vm://localhost" in jms("dlq", "list").err


@pytest.mark.brokers("embedded-tcp")
def test_an_id_stays_in_one_piece_on_a_narrow_terminal(template, broker_url, tmp_path):
    letter_id = template.send("ActiveMQ.DLQ", "sms", properties={"dlqDeliveryFailureCause": "a long cause " * 9})
    screen, terminal = pty.openpty()
    command = sys.executable, "-m", "jmsframework", "dlq", "list", "--url", broker_url

    with open(screen) as lines, open(terminal, "w") as output:
        subprocess.run(command, stdout=output, cwd=tmp_path, env=os.environ | {"COLUMNS": "60"}, check=True)
        assert lines.readline().startswith(letter_id)


@pytest.mark.brokers("tcp")
def test_what_a_java_consumer_poisons_goes_back_to_its_queue_and_never_to_a_topic(
    cli, java, broker_url, template, name
):
    topic, url = f"VirtualTopic.{name}", f"{broker_url}?jms.redeliveryPolicy.maximumRedeliveries=0"
    queue = f"Consumer.java.{topic}"
    with java.connect(url, ack="transacted", client_id=name) as peer:
        for consumer, sent_to in (
            (peer.subscribe(queue), topic),
            (peer.subscribe(f"topic://{name}", durable="audit"), name),
        ):
            template.send(f"topic://{sent_to}", "login")
            assert consumer.receive().body == "login"
            peer.rollback()
        dead_letters(template, name, 2)

    cli("dlq", "replay", "--from", queue)

    assert template.receive(queue).body == "login"
    assert "every subscriber" in cli("dlq", "replay", "--from", f"topic://{name}", fails=True).error


def test_a_letter_from_a_topic_stays_unless_a_queue_is_named(cli, settings, template, name):
    with JmsApplication(failing(f"topic://{name}", subscription="audit"), settings=settings) as app:
        app.template.send(f"topic://{name}", "login")
        dead_letters(template, name)
    replay = partial(cli, "dlq", "replay", listed(cli, name)[0]["message_id"])

    assert f"subscription {name}:audit" in replay(fails=True).error
    assert "only to another queue" in replay("--to", f"topic://{name}", fails=True).error
    replay("--to", f"{name}.retry")

    assert template.receive(f"{name}.retry").body == "login"


@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_letters_behind_activemqs_page_are_listed_replayed_and_purged(own_dlq, template, name):
    ids = bury(template, name, map(str, range(800)))

    assert [each["message_id"] for each in own_dlq("list", "--json").objects] == ids
    own_dlq("replay", ids[750])

    assert [each.body for each in template.browse(name)] == ["750"]
    assert [each.body for each in template.browse(f"priority.DLQ.{name}")][:400] == list(map(str, range(400)))
    assert "Deleted 799" in own_dlq("purge", "--yes").out
    assert own_dlq("list", "--json").objects == []


@pytest.mark.brokers("vm", "activemq-tcp")
def test_a_replay_of_all_goes_past_activemqs_page_and_past_many_refusals(own_dlq, template, name):
    template.send_all(f"priority.DLQ.{name}", ["from nowhere"] * 600)
    bury(template, name, map(str, range(600)))

    outcome = own_dlq("replay", "--all", fails=True)

    assert (outcome.out.count("Replayed"), outcome.err.count("was not replayed")) == (600, 600)
    assert bodies(template, name) == list(map(str, range(600)))


@pytest.mark.brokers("vm")
def test_a_replay_of_all_takes_every_dead_letter_queue_and_only_its_letters(cli, template, name):
    for queue in ("ActiveMQ.DLQ", f"DLQ.{name}"):
        template.send(queue, queue, properties={"originalDestination": f"queue://{name}"})
    template.send(f"DLQ.{name}", "somebody's own")

    cli("dlq", "replay", "--all")

    assert bodies(template, name) == ["ActiveMQ.DLQ", f"DLQ.{name}"]
    assert "no dead letters" in cli("dlq", "replay", "--all").err


@pytest.mark.brokers("vm", "activemq-tcp")
def test_one_refusal_does_not_hold_back_the_others(own_dlq, template, name):
    nameless = template.send(f"priority.DLQ.{name}", "from nowhere")
    bury(template, name, ["a", "b"])

    outcome = own_dlq("replay", "--all", "--json", fails=True)

    assert nameless in outcome.error
    assert [each["new_message_id"] for each in outcome.objects] == [each.message_id for each in template.browse(name)]
    assert [each["body"] for each in own_dlq("list", "--json").objects] == ["from nowhere"]
    assert "is not on" in own_dlq("replay", "ID:unknown", fails=True).error


def test_a_replay_that_the_broker_refuses_leaves_the_letter(jms, secured_activemq, name):
    url = secured_activemq.url.replace("//", "//guest:guest-s3cret@")
    with JmsTemplate.from_url(url) as template:
        template.send(f"public.{name}", "kept", properties={"originalDestination": f"queue://readonly.{name}"})

        error = jms("dlq", "replay", "--all", "--dlq", f"public.{name}", "--url", url, fails=True).error

        assert "not authorized" in error
        assert template.receive(f"public.{name}").body == "kept"


@pytest.mark.brokers("stomp")
def test_stomp_does_not_replay_a_body_that_it_cannot_carry(own_dlq, broker_id, name, request):
    url = request.getfixturevalue("activemq").url if "activemq" in broker_id else f"vm://{name}"
    with JmsTemplate.from_url(url) as template:
        bury(template, name, [MapMessage({"total": 7}), b""])

        assert "tcp://" in own_dlq("replay", "--all", fails=True).error
        assert template.receive(f"priority.DLQ.{name}").body == {"total": 7}
        assert [each.body for each in template.browse(name)] == [b""]


@pytest.mark.brokers("vm")
def test_purge_asks_first_and_deletes_only_what_was_named(own_dlq, template, name):
    first, _ = bury(template, name, ["a", "b"])

    assert "Delete 2 dead letter(s)" in own_dlq("purge", stdin="n\n", fails=True).err
    own_dlq("purge", stdin="", fails=True)
    own_dlq("purge", first, "ID:misspelt", "--yes", fails=True)
    assert len(own_dlq("list", "--json").objects) == 2

    own_dlq("purge", first, stdin="y\n")
    assert [each["body"] for each in own_dlq("list", "--json").objects] == ["b"]


@pytest.mark.brokers("stomp")
@pytest.mark.parametrize("value", [7, 2.5, True, "EU"])
def test_a_replay_over_stomp_changes_no_property_s_type(cli, request, broker_id, settings, name, value):
    url = request.getfixturevalue("activemq").url if broker_id.startswith("activemq") else f"vm://{name}"
    kill(settings.with_overrides({"spring.activemq.broker-url": url}), name, name, "sms", properties={"p": value})

    if value != "EU":
        refused = cli("dlq", "replay", "--from", name, fails=True)
        assert "'p' may be a number or a boolean" in refused.out + refused.err
    cli("dlq", "replay", "--from", name, *([] if value == "EU" else ["--url", url]))

    with JmsTemplate.from_url(url) as template:
        assert template.receive(name).properties["p"] == value


@pytest.mark.brokers("vm", "activemq-tcp")
@pytest.mark.parametrize("pattern", ["DLQ.{}", "{}_dlq", "Dead.{}"])
def test_a_queue_of_dead_letters_for_each_queue_is_found_unasked(cli, template, name, pattern):
    template.receive(name, timeout=0)
    properties = {"originalDestination": f"queue://{name}", "dlqDeliveryFailureCause": "ValueError"}
    template.send(pattern.format(name), "letter", properties=properties)
    template.send(pattern.format(name), "somebody's own")
    template.send(f"{name}.retry", "no letter")

    assert [each["body"] for each in listed(cli, name)] == ["letter"]
    assert "somebody's own" not in cli("dlq", "list", "--json").out
    cli("dlq", "replay", "--from", name)

    assert [each.body for each in template.browse(name)] == ["letter"]


def test_the_letters_that_activemq_keeps_for_each_queue_are_listed_and_replayed(jms, careless_activemq, name):
    queue, url = f"individual.{name}", careless_activemq.url
    with application_at(url, failing(queue)) as app:
        app.template.send(queue, "sms")
        wait_until(lambda: bodies(app.template, f"DLQ.{queue}"))

    (letter,) = jms("dlq", "list", "--from", queue, "--json", "--url", url).objects
    jms("dlq", "replay", letter["message_id"], "--url", url)

    assert (letter["destination"], letter["tries"], letter["replayed_at"]) == (f"queue://DLQ.{queue}", 1, None)
    with template_at(url) as template:
        assert (bodies(template, queue), bodies(template, f"DLQ.{queue}")) == (["sms"], [])


@pytest.mark.brokers("embedded-tcp")
def test_on_a_terminal_a_replay_asks_before_it_creates_a_queue(template, broker_url, embedded_broker, tmp_path):
    template.send("ActiveMQ.DLQ", "sms")
    keyboard, terminal = pty.openpty()
    command = sys.executable, "-m", "jmsframework", "dlq", "replay", "--all", "--to", "ordrs", "--url", broker_url

    with open(keyboard, "w") as keys, open(terminal) as typed:
        print("n", file=keys, flush=True)
        asked = subprocess.run(command, stdin=typed, capture_output=True, text=True, cwd=tmp_path, check=False)

    assert asked.returncode == 1 and "queue://ordrs does not exist" in asked.stderr
    assert "ordrs" not in embedded_broker.statistics().queues
