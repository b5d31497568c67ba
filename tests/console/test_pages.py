import html
import re
from collections import defaultdict
from datetime import UTC, datetime

import pytest
from starlette.testclient import TestClient

from jmsframework import (
    DEAD_LETTER_QUEUE,
    ConfigurationError,
    JmsApplication,
    JmsTemplate,
    Retry,
    jms_listener,
    scheduled,
)
from jmsframework.console import create_console
from tests.support.activemq import ADMIN
from tests.support.brokers import FILLER, bodies, collector
from tests.support.dead_letters import bury
from tests.support.ports import free_port
from tests.support.waiting import wait_until

LOCAL = "http://127.0.0.1"
on_vm = pytest.mark.brokers("vm")


def visit(source, *, client="127.0.0.1", **options):
    """Requests go straight to the ASGI application: no socket is opened."""
    return TestClient(create_console(source, **options), LOCAL, client=(client, 1), headers={"origin": LOCAL})


def agree(console, question, **typed):
    """Press the button on a page that asks."""
    action = html.unescape(re.search(r'<form[^>]* action="([^"]*)"', question.text)[1])
    form = defaultdict(list)
    for name, value in re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', question.text):
        form[name].append(html.unescape(value))
    answer = console.post(action.lstrip("."), data=form | typed)
    while "In progress" in answer.text:
        answer = console.get(answer.url)
    return answer


def test_every_page_works_on_every_broker(application, name):
    with application:
        application.listeners["sms"].stop()
        message_id = application.template.send(name, "hello \ud800")
        console = visit(application)

        paths = "/", "/subscriptions", "/dead-letters", "/delayed", "/send", "/listeners", f"/queue?name={name}"
        pages = {path: console.get(path) for path in paths}
        pages["message"] = console.get("/message", params={"name": name, "id": message_id})

    assert {response.status_code for response in pages.values()} == {200}
    assert name in pages["/"].text
    assert "hello \\ud800" in pages["message"].text


@pytest.mark.brokers("vm", "activemq-tcp")
def test_durable_subscriptions_are_listed_as_far_as_the_broker_tells(settings, template, broker_id, name):
    @jms_listener(f"topic://{name}", subscription=f"audit-{name}")
    def audit(event: str): ...

    with JmsApplication(audit, settings=settings):
        assert f"audit-{name}" in visit(template).get("/subscriptions").text
    template.send_all(f"topic://{name}", ["event"] * 37)

    text = visit(template).get("/subscriptions").text
    assert ("offline" in text and ">37<" in text) if broker_id == "vm" else "JMX has the others" in text


def test_without_the_plugin_the_front_page_says_so_and_does_not_poll(secured_activemq, name):
    with JmsTemplate.from_url(secured_activemq.url, ADMIN.name, ADMIN.password) as template:
        template.send(name, "waiting")
        text = visit(template).get("/").text

    assert name in text and "statisticsBrokerPlugin" in text
    assert "data-live" not in text


@on_vm
def test_replay_all_moves_what_it_may_and_explains_the_rest(template):
    template.send_all(DEAD_LETTER_QUEUE, ["a"] * 60, properties={"originalDestination": "queue://sms"})
    event = template.send(DEAD_LETTER_QUEUE, "event", properties={"originalDestination": "topic://logins"})
    console = visit(template)
    assert console.get("/dead-letters?page=2").text.count("<article") == 11
    assert console.get("/dead-letters?search=LOGINS").text.count("<article") == 1

    text = agree(console, console.post("/replay?all=1")).text
    assert "Replayed 60 dead letters to sms" in text and "every subscriber" in text

    form = {"key": f"{event} topic://logins", "back": "dead-letters"}
    doubt = agree(console, console.post("/replay", data=form), to="retry")
    assert "queue://retry does not exist" in doubt.text
    assert "No dead letters" in agree(console, doubt, to="retry").text
    assert template.receive("retry").body == "event"
    assert "Nothing was changed" in console.post("/replay", data=form).text


@on_vm
def test_the_front_page_counts_the_letters_on_every_dead_letter_queue(template):
    bury(template, "sms", ["a"])
    template.send("sms", "waiting")
    for queue in ("DLQ.sms", "Dead.sms"):
        template.send(queue, "b", properties={"originalDestination": "queue://sms", "dlqDeliveryFailureCause": "No"})

    text = visit(template).get("/").text

    assert "<span>Dead letters</span><b>3</b>" in text and "<span>Waiting</span><b>1</b>" in text


@on_vm
def test_a_deletion_takes_only_the_letters_that_its_question_was_about(template):
    console = visit(template)
    bury(template, "sms", ["a", "b"])
    question = console.post("/discard?all=1")
    bury(template, "sms", ["came later"])

    agree(console, question)
    assert bodies(template, DEAD_LETTER_QUEUE) == ["came later"]

    question = console.post("/discard?all=1")
    template.receive(DEAD_LETTER_QUEUE)
    bury(template, "sms", ["never seen"])
    assert "have changed" in agree(console, question).text
    assert bodies(template, DEAD_LETTER_QUEUE) == ["never seen"]


@on_vm
def test_a_form_that_arrives_twice_acts_once_and_a_mistyped_name_is_questioned(template, embedded_broker):
    template.send("orders", "first")
    console = visit(template)

    for once in ("a", "a", "b"):
        console.post("/send", data={"destination": "orders", "body": once, "once": once})
    doubt = console.post("/send", data={"destination": "ordrs", "body": "typo"})

    assert bodies(template, "orders") == ["first", "a", "b"]
    assert "Did you mean orders?" in doubt.text and "ordrs" not in embedded_broker.statistics().queues
    agree(console, doubt, destination="ordrs", body="meant")
    assert bodies(template, "ordrs") == ["meant"]


@pytest.mark.brokers("vm", "activemq-tcp")
def test_a_deep_queue_is_paged_searched_and_emptied(template, name):
    name = f"priority.{name}"  # a queue with no policy entry is browsed to its end
    ids = template.send_all(name, [f"order {number}." for number in range(1, 901)])
    template.send(name, "last", properties={"wanted": True})
    console = visit(template)

    def rows(**query):
        return re.findall("<td><code>(.*)</code>", console.get("/queue", params={"name": name, **query}).text)

    assert rows(page=18) == [f"order {number}." for number in range(851, 901)]
    assert rows(search="ORDER 777.") == ["order 777."]
    assert rows(selector="wanted") == ["last"]
    assert "order 900." in console.get("/message", params={"name": name, "id": ids[-1]}).text

    assert "Deleted 9 messages" in agree(console, console.post(f"/delete?name={name}&all=1&search=77.")).text
    question = console.post(f"/delete?name={name}&all=1")
    template.send(name, "came later")
    assert "Deleted 892 messages" in agree(console, question).text
    assert [(each.body, each.redelivered) for each in template.browse(name)] == [("came later", False)]


@pytest.mark.brokers("activemq-tcp")
def test_what_activemq_keeps_back_is_not_said_to_be_gone(settings, template, name):
    name = f"priority.{name}"
    last_id = template.send_all(name, map(str, range(900)))[-1]

    with JmsApplication(collector(name, selector="absent")[0], settings=settings):
        search = visit(template).get("/queue", params={"name": name, "search": "no such text"}).text
        message = visit(template).get("/message", params={"name": name, "id": last_id}).text

    assert "pause its listeners" in search and "No message matches" not in search
    assert "pause its listeners" in message and "has left" not in message


@pytest.mark.brokers("activemq-tcp")
def test_a_long_move_shows_its_progress_and_then_its_outcome(template, name):
    full = f"small.{name}"
    template.send(full, FILLER)
    template.send(name, "waits for room")
    console = visit(template)

    progress = console.post(f"/move?name={name}&all=1", data={"count": 1, "to": full})
    assert f"Moved 0 of 1 message from {name}" in progress.text
    template.receive(full)

    wait_until(lambda: f"Moved 1 message from {name} to {full}." in console.get(progress.url).text)
    assert bodies(template, full) == ["waits for room"]


@pytest.mark.brokers("vm", "activemq-tcp")
def test_parked_and_delayed_messages_show_when_they_are_due(settings, broker_id, name):
    @jms_listener(name, id="flaky", retry=Retry(max_redeliveries=0, delayed=["1h"]))
    def flaky(text: str):
        raise ConnectionError(f"no answer for {name}")

    with JmsApplication(flaky, settings=settings) as app:
        app.template.send(name, "parked")
        app.template.send(f"{name}.later", "delayed", delay=7200)
        wait_until(lambda: app.listeners["flaky"].stats().parked)
        rows = visit(app).get("/delayed").text.split("<tr>")

    def minutes_until_due(text):
        (row,) = [each for each in rows if text in each]
        due = datetime.fromisoformat(re.search(r"(\d{4}-\S+ \S+) UTC", row)[1]).replace(tzinfo=UTC)
        return (due - datetime.now(UTC)).total_seconds() / 60

    assert minutes_until_due(f"1 failure: ConnectionError: no answer for {name}") == pytest.approx(60, abs=5)
    if broker_id == "vm":
        assert "Only ActiveMQ Classic lists" in rows[-1]
    else:
        assert minutes_until_due(f"queue://{name}.later") == pytest.approx(120, abs=5)


@on_vm
def test_a_job_shows_its_schedule_and_can_be_paused(settings):
    @scheduled(cron="0 0 3 * * ?", zone="UTC", id="nightly")
    def nightly(): ...

    with JmsApplication(nightly, settings=settings) as app:
        text = visit(app).post("/listeners", data={"pause": "nightly"}).text

        assert app.jobs["nightly"].listener.state == "paused"
    assert "0 0 3 * * ?" in text and "Resume" in text


@pytest.mark.brokers("embedded-stomp")
def test_over_stomp_an_unknown_depth_is_not_shown_as_zero(template, name):
    template.send(name, "unseen")

    text = visit(template).get("/").text

    assert "<span>Waiting</span><b>–</b>" in text and "No queues yet" not in text


@pytest.mark.brokers("embedded-tcp")
def test_a_frozen_broker_is_an_outage_and_a_click_then_changes_nothing(template, broker_url, proxy):
    bury(template, "sms", ["a"])
    link = proxy(broker_url)
    with JmsTemplate.from_url(link.url) as frozen:
        console = visit(frozen)
        question = console.post("/discard?all=1", data={"back": "send"})
        link.stall()

        assert "Nothing was changed, since the broker did not answer" in agree(console, question).text

        link.resume()
        assert console.get("/outage").text == ""
    assert bodies(template, DEAD_LETTER_QUEUE) == ["a"]


@on_vm
@pytest.mark.parametrize(
    "mistake", [{"properties": "oops"}, {"priority": "12"}, {"delay": "soon"}, {"destination": ""}]
)
def test_a_mistake_in_the_send_form_keeps_what_was_typed(template, mistake):
    response = visit(template).post(
        "/send", data={"destination": "q", "create": "queue://q", "body": "a long story"} | mistake
    )

    assert response.status_code == 400
    assert "a long story" in response.text
    assert list(template.browse("q")) == []


@on_vm
def test_a_form_past_the_limit_or_a_missing_file_is_a_clear_refusal(template):
    console = visit(template)

    too_long = console.post("/send", data={"destination": "q", "body": "x" * 2**21})

    assert too_long.status_code == 400 and "1024KB" in too_long.text
    assert console.get("/static/absent.js").status_code == 404


@on_vm
def test_a_get_changes_nothing(template, embedded_broker):
    console = visit(template)

    assert console.get("/queue?name=made-up").status_code == 404
    assert console.get("/replay?all=").status_code == 405
    assert "made-up" not in embedded_broker.statistics().queues


def test_a_broker_that_is_down_gives_a_page_that_says_so_without_the_password():
    with JmsTemplate.from_url(f"tcp://me:s3cret@127.0.0.1:{free_port()}") as template:
        response = visit(template).get("/")

    assert response.status_code == 503
    assert "Connection refused" in response.text and "s3cret" not in response.text


@on_vm
@pytest.mark.parametrize(
    ("headers", "is_taken"),
    [
        ({"origin": LOCAL}, True),
        ({"sec-fetch-site": "same-origin"}, True),
        ({}, False),
        ({"origin": "null"}, False),
        ({"origin": f"{LOCAL}:3000"}, False),
        ({"origin": LOCAL, "sec-fetch-site": "same-site"}, False),
    ],
)
def test_a_change_is_taken_only_from_the_consoles_own_pages(template, headers, is_taken):
    TestClient(create_console(template), LOCAL).post(
        "/send", data={"destination": "q", "create": "queue://q"}, headers=headers
    )

    assert len(list(template.browse("q"))) == is_taken


@on_vm
@pytest.mark.parametrize(
    ("client", "headers", "status"),
    [
        ("127.0.0.1", {"host": "localhost:8000"}, 200),
        ("::1", {"host": "[::1]:8000"}, 200),
        ("127.0.0.1", {"host": "rebound.example"}, 400),
        ("127.0.0.1", {"host": "ops.example"}, 403),
        ("192.0.2.7", {}, 403),
        ("127.0.0.1", {"x-forwarded-for": "192.0.2.7"}, 403),
    ],
)
def test_without_a_password_only_this_machine_is_served(template, client, headers, status):
    response = visit(template, client=client, allowed_hosts=["ops.example"]).get("/", headers=headers)

    assert response.status_code == status
    assert "default-src 'none'" in response.headers["content-security-policy"]


@on_vm
def test_with_a_password_others_are_served_under_an_allowed_name(template):
    console = visit(template, client="192.0.2.7", password="pä:ss", allowed_hosts=["Ops.Example"])

    def status(host, password):
        return console.get("/", headers={"host": host}, auth=("anyone", password)).status_code

    assert [status("ops.example:443", each) for each in ("pä:ss", "pä", "")] == [200, 401, 401]
    assert status("other.example", "pä:ss") == 400
    assert console.get("/", headers={"authorization": "Basic !"}).status_code == 401
    with pytest.raises(ConfigurationError, match="empty"):
        create_console(template, password="")
