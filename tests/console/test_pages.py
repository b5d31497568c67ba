import pytest
from starlette.testclient import TestClient

from jmsframework import DEAD_LETTER_QUEUE, ConfigurationError, JmsApplication, JmsTemplate, jms_listener
from jmsframework.console import create_console
from tests.support.activemq import ADMIN
from tests.support.ports import free_port

LOCAL = "http://127.0.0.1"
on_vm = pytest.mark.brokers("vm")


def visit(source, *, client="127.0.0.1", **options):
    """Requests go straight to the ASGI application: no socket is opened."""
    return TestClient(create_console(source, **options), LOCAL, client=(client, 1), headers={"origin": LOCAL})


def test_every_page_works_on_every_broker(application, name):
    with application:
        application.listeners["sms"].stop()
        message_id = application.template.send(name, "hello \ud800")
        console = visit(application)

        pages = {path: console.get(path) for path in ("/", "/subscriptions", "/dead-letters", "/send", "/listeners")}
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
    assert console.get("/dead-letters?page=1").text.count("<article") == 11
    assert console.get("/dead-letters?search=LOGINS").text.count("<article") == 1

    refused = console.post("/replay", data={"all": ""})
    assert refused.status_code == 409
    assert "Replayed 60 messages" in refused.text and "every subscriber" in refused.text

    form = {"key": f"{event} topic://logins", "to": "retry"}
    assert "No dead letters" in console.post("/replay", data=form).text
    assert template.receive("retry").body == "event"
    assert console.post("/replay", data=form).status_code == 404


@pytest.mark.brokers("activemq-tcp")
def test_a_selector_that_activemq_cuts_short_is_not_said_to_match_nothing(template, name):
    name = f"priority.{name}"  # a queue with no policy entry is browsed to its end
    template.send_all(name, map(str, range(900)))
    template.send(name, "last", properties={"wanted": True})

    text = visit(template).get("/queue", params={"name": name, "selector": "wanted"}).text

    assert "More may match" in text and "No message matches" not in text


@on_vm
@pytest.mark.parametrize(
    "mistake", [{"properties": "oops"}, {"priority": "12"}, {"delay": "soon"}, {"destination": ""}]
)
def test_a_mistake_in_the_send_form_keeps_what_was_typed(template, mistake):
    response = visit(template).post("/send", data={"destination": "q", "body": "a long story"} | mistake)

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
    TestClient(create_console(template), LOCAL).post("/send", data={"destination": "q"}, headers=headers)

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
