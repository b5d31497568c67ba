import time
from xml.etree.ElementTree import fromstring

import pytest

from jmsframework import JmsTemplate
from tests.artemis.peer import ArtemisPeer
from tests.support.activemq import ADMIN, GUEST, MIB
from tests.support.brokers import application_at, collector
from tests.support.ports import free_port
from tests.support.waiting import wait_until


@pytest.fixture
def doctor(jms, tmp_path, name):
    """Gives the findings by check. Each keyword is a function of the application, with its decorator."""

    def run(url, *options, fails=False, **functions):
        source = [f"@{decorator}\ndef {function}(): ..." for function, decorator in functions.items()]
        module = f"app{time.monotonic_ns()}"
        (tmp_path / f"{module}.py").write_text("\n".join(["from jmsframework import *", "print('hello')", *source]))
        (tmp_path / "application.properties").write_text(f"spring.application.name={name}")
        outcome = jms("doctor", *([module] if functions else []), "--url", url, "--json", *options, fails=fails)
        return {finding["check"]: finding for finding in outcome.objects}

    return run


def as_user(broker, user):
    return broker.url.replace("//", f"//{user.name}:{user.password}@")


def with_status(findings, status):
    return {check for check, finding in findings.items() if finding["status"] == status}


def destinations(jms, url, *parts):
    figures = jms("stats", "--url", url, "--json").objects
    return [each for each in figures if any(part in each["destination"] for part in parts)]


@pytest.mark.brokers("vm", "embedded-tcp", "embedded-stomp", "activemq-stomp")
def test_a_sound_broker_passes(doctor, broker_url, name):
    findings = doctor(broker_url, bill=f"jms_listener('{name}')")

    assert with_status(findings, "ok") >= {"broker", "round trip", "temporary queues", "delay"}
    assert findings["listener bill"]["status"] == ("unknown" if broker_url.startswith("stomp") else "ok")


def test_a_broker_with_every_feature_on_has_nothing_to_cure(doctor, production_activemq, name):
    findings = doctor(production_activemq.url, "--dead-letter", bill=f"jms_listener('{name}')")

    assert set(findings) - with_status(findings, "ok") <= {"round trip"}  # a busy machine is slow
    assert findings["broker"]["value"]["kind"] == "ActiveMQ Classic"
    assert findings["broker"]["value"]["version"] in production_activemq.log
    assert findings["dead letters"]["value"] == ["DLQ.<queue>"]


def test_each_feature_that_is_off_has_its_line_of_xml(doctor, secured_activemq):
    findings = doctor(as_user(secured_activemq, ADMIN))

    assert with_status(findings, "warning") - {"round trip"} == {"delay", "priority", "statistics"}
    assert "schedulerSupport" in findings["delay"]["cure"]
    assert "prioritizedMessages" in findings["priority"]["cure"]
    assert "statisticsBrokerPlugin" in findings["statistics"]["cure"]
    assert findings["frame limit"]["value"] == MIB


def test_it_fails_for_each_right_that_the_login_lacks(doctor, secured_activemq, name):
    findings = doctor(
        as_user(secured_activemq, GUEST),
        fails=True,
        allowed=f"jms_listener('public.{name}', send_to='public.{name}.out')",
        barred=f"jms_listener('public.{name}.a,secret.{name}')",
        mute=f"jms_listener('topic://readonly.{name}.*', send_to='readonly.{name}')",
        patient=f"jms_listener('public.{name}.b', retry=Retry(delayed=['1m']))",
        misspelt=f"jms_listener('public.{name}.c', selector='a = = 1')",
        report="scheduled(every='1h')",
    )

    assert with_status(findings, "failed") == {
        "dead letter copies",
        "listener barred",
        "listener mute send_to",
        "listener patient parking",
        "listener misspelt selector",
        "job report",
    }
    assert with_status(findings, "ok") >= {"listener allowed", "listener allowed send_to", "listener mute"}
    assert findings["listener allowed parking"]["status"] == "warning"
    assert findings["priority"]["status"] == "unknown"
    grants = [
        fromstring(findings[each]["cure"]) for each in ("listener barred", "listener patient parking", "job report")
    ]
    assert [grant.get("queue") for grant in grants] == [f"secret.{name}", "Parked.>", "jmsframework.>"]


def test_it_leaves_the_broker_and_a_running_application_as_they_were(doctor, jms, production_activemq, name):
    url = production_activemq.url
    durable, events = collector(f"topic://{name}", subscription="audit")
    everything, _ = collector("topic://VirtualTopic.jmsframework.>")
    with application_at(url, durable, everything, client_id=name) as app:
        app.template.send_all(f"{name}.waiting", ["a", "b"])
        before = destinations(jms, url, name, "doctor")

        findings = doctor(
            f"{url}?jms.clientID={name}",
            "--dead-letter",
            waiting=f"jms_listener('{name}.waiting', send_to='{name}.answers')",
            new=f"jms_listener('Consumer.{name}.VirtualTopic.*')",
            audit=f"jms_listener('topic://{name}', subscription='audit')",
            report="scheduled(every='1h')",
        )

        assert "clean-up" not in findings
        assert destinations(jms, url, name, "doctor") == before
        assert [each.delivery_count for each in app.template.browse(f"{name}.waiting")] == [1, 1]
        app.template.send(f"topic://{name}", "after")
        wait_until(lambda: events == ["after"])
        assert app.reconnects == 0


@pytest.mark.brokers("vm")
def test_a_trial_letter_is_taken_back_from_the_shared_queue(doctor, broker_url, template):
    template.send("ActiveMQ.DLQ", "somebody's")

    assert doctor(broker_url, "--dead-letter")["dead letters"]["value"] == ["ActiveMQ.DLQ"]
    assert [each.body for each in template.browse("ActiveMQ.DLQ")] == ["somebody's"]


def test_it_names_the_dead_letter_queues_that_exist(doctor, production_activemq, name):
    with JmsTemplate.from_url(production_activemq.url) as template:
        template.send(f"DLQ.{name}", "a letter")

    assert f"DLQ.{name}" in doctor(production_activemq.url)["dead letters"]["value"]


def test_it_fails_on_a_broker_that_would_lose_events_and_dead_letters(doctor, careless_activemq, name):
    listener = f"jms_listener('Consumer.{name}.VirtualTopic.orders')"

    findings = doctor(careless_activemq.url, "--dead-letter", fails=True, bill=listener)

    assert with_status(findings, "failed") == {"virtual topics", "dead letters"}
    assert doctor(careless_activemq.url)["virtual topics"]["status"] == "warning"


def test_a_full_store_fails_and_nothing_is_left_behind(doctor, jms, production_activemq, monkeypatch):
    monkeypatch.setattr("jmsframework.doctor.connection.PREFIX", "fullstore.doctor")  # full only for this prefix

    findings = doctor(f"{production_activemq.url}?jms.sendTimeout=3000", fails=True)

    assert with_status(findings, "failed") == {"store"}
    assert destinations(jms, production_activemq.url, "fullstore.doctor") == []


def test_on_artemis_it_tries_queues_of_its_own_and_writes_that_brokers_xml(doctor, jms, name):
    with ArtemisPeer() as artemis:
        findings = doctor(
            artemis.url,
            fails=True,
            bill=f"jms_listener('{name}', send_to='{name}.out')",
            wild=f"jms_listener('{name}.*')",
            watch=f"jms_listener('topic://{name}.events.>')",
        )
        used = {each["destination"]: each["depth"] for each in destinations(jms, artemis.url, name)}

    assert findings["broker"]["value"]["kind"] == "ActiveMQ Artemis"
    assert with_status(findings, "ok") >= {"listener bill", "listener bill send_to", "listener bill parking"}
    assert with_status(findings, "failed") == {"listener wild"}
    assert fromstring(findings["listener watch"]["cure"]).attrib == {"match": f"{name}.events.#"}
    assert all(".doctor." in each and not depth for each, depth in used.items())


def test_it_tells_how_far_the_clocks_differ(doctor, production_activemq, monkeypatch):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() - 300)

    clock = doctor(production_activemq.url)["clock"]

    assert (clock["status"], round(clock["value"], -1)) == ("warning", 300)


def test_a_broker_that_is_away_fails_at_once_even_with_failover(jms):
    outcome = jms("doctor", "--url", f"failover:(tcp://127.0.0.1:{free_port()})", fails=True)

    assert outcome.out.startswith("failed   broker: Cannot connect to tcp://127.0.0.1:")


def test_a_refused_password_is_not_shown(jms, secured_activemq):
    outcome = jms("doctor", "--url", secured_activemq.url.replace("//", "//admin:wr0ng@"), fails=True)

    assert "spring.activemq.password" in outcome.out
    assert "wr0ng" not in outcome.out + outcome.err


@pytest.mark.brokers("embedded-tcp")
def test_each_broker_is_examined_for_its_own_listeners(doctor, broker_url, name, monkeypatch):
    monkeypatch.setenv("SPRING_JMS_BROKERS_OTHER_BROKERURL", f"vm://{name}-other?broker.persistent=false")

    findings = doctor(broker_url, bill="jms_listener('bills')", ship="jms_listener('parcels', broker='other')")

    assert with_status(findings, "ok") >= {"broker", "listener bill", "other: broker", "other: listener ship"}
    assert findings.keys().isdisjoint({"listener ship", "other: listener bill"})
