"""Broker URLs as people write them. Each option has its effect or is reported."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jmsframework import (
    BrokerService,
    ConfigurationError,
    JmsConnectionError,
    JmsTemplate,
    Message,
    Settings,
    jms_listener,
)
from jmsframework.client.options import ConnectionOptions
from tests.fuzz import url as fuzz
from tests.support.activemq import ADMIN, ActiveMQ
from tests.support.brokers import application_at, bodies, collector, queue_statistics, template_at
from tests.support.waiting import wait_until

PAGE = Path(__file__).parents[2] / "docs" / "broker-urls.md"
AUTO_SCHEMES = ("auto", "auto+nio", "auto+ssl", "auto+nio+ssl")


@pytest.mark.parametrize(
    ("typed", "understood"),
    [
        (" TCP://Broker.Example:61616/ \n", "tcp://broker.example:61616"),
        ("tcp://my_broker", "tcp://my_broker:61616"),
        ("nio+ssl://[::1]", "nio+ssl://[::1]:61617"),
        ("failover:(auto://a,auto+nio+ssl://b)", "failover:(auto://a:61616,auto+nio+ssl://b:61617)"),
        ("stomp://user:secret@a?", "stomp://a:61613"),
        ("vm://Shop?broker.persistent=false", "vm://Shop"),
        ("failover:tcp://a,tcp://b?randomize=false", "failover:(tcp://a:61616,tcp://b:61616)"),
        ("failover://(tcp://a?connectionTimeout=1,\n  nio://b:2)?timeout=5&", "failover:(tcp://a:61616,nio://b:2)"),
    ],
)
def test_a_url_is_understood_and_shown_without_its_options_or_login(typed, understood, caplog):
    assert repr(JmsTemplate.from_url(typed)) == f"<JmsTemplate {understood}>"
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("localhost:61616", "lacks a known scheme"),
        ("amqp://user:hunter2@a", "amqp:// is not a known scheme"),
        ("tcp://a:61616,tcp://b:61616", "failover:"),
        ("failover:(tcp://user:hunter2@a", "brackets"),
        ("failover:()", "scheme"),
        ("tcp://a:99999", "port"),
        ("tcp://user:hunter2/x@a", "port"),
        ("tcp://a/orders", "no path"),
        ("vm://a?brokerConfig=xbean:activemq.xml", "has a brokerConfig"),
        ("failover:(tcp://a,tcp://b)?priorityBackup=true&priorityURIs=tcp://c", "names tcp://c:61616"),
        ("tcp://a?jms.sendTimeout=5s", "jms.sendTimeout must be a whole number"),
        ("tcp://a?jms.redeliveryPolicy.redeliveryDelay=-1", "from 0 up"),
        ("tcp://a?jms.redeliveryPolicy.initialRedeliveryDelay=-1", "from 0 up"),
        ("tcp://a?jms.useAsyncSend=yes", "true or false"),
        ("tcp://a?jms.password=one&hunter2", "%26"),
        ("tcp://user:123?hunter2@a:61616?timeout=1", "%3F"),
    ],
)
def test_a_malformed_url_is_refused_with_the_cause_and_is_not_quoted(url, cause):
    with pytest.raises(ConfigurationError, match=re.escape(cause)) as refused:
        JmsTemplate.from_url(url)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("url", "notice"),
    [
        ("failover:(tcp://a)?backup=true", "backup has no effect"),
        ("failover:(tcp://a?soTimeout=1)", "soTimeout has no effect"),
        ("failover:(tcp://a?randomize=false)", "randomize has no effect"),
        ("tcp://a?jms.sendTimout=1", "Did you mean jms.sendTimeout?"),
        ("tcp://a?verifyHostName=false", "verifyHostName has no effect"),
        ("tcp://a?useExponentialBackOff=false&backOffMultiplier=3", "backOffMultiplier has no effect"),
        ("vm://a?wireFormat.maxInactivityDuration=1", "maxInactivityDuration has no effect"),
        ("stomp://a?jms.useCompression=true", "jms.useCompression has no effect"),
    ],
)
def test_an_option_without_effect_is_reported(url, notice, caplog):
    JmsTemplate.from_url(url)
    assert notice in caplog.text


def test_the_page_lists_exactly_the_options_that_are_read():
    url = ConnectionOptions.parse("failover:(ssl://a,vm://b)").url
    read = url.options._known.union(*(endpoint.options._known for endpoint in url.endpoints))
    tables = PAGE.read_text().partition("## Destination options")[0].partition("## Connection options")[2]
    first_cells = re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE)
    assert set(re.findall(r"`(.*?)`", " ".join(first_cells))) == read


@given(st.data())
def test_any_splice_of_urls_is_parsed_or_refused(data):
    seeds = st.sampled_from(fuzz.seeds())
    head, tail = data.draw(seeds), data.draw(seeds)
    cut = data.draw(st.integers(0, len(head)))
    fuzz.check(head[:cut] + data.draw(st.binary(max_size=3)) + tail[data.draw(st.integers(0, len(tail))) :])


def test_a_socket_option_after_the_brackets_reaches_each_broker_that_lacks_its_own():
    url = "failover:(tcp://a,tcp://b?wireFormat.maxFrameSize=2048)?nested.wireFormat.maxFrameSize=4096"
    assert [each.wire_options().max_frame_size for each in ConnectionOptions.parse(url).url.endpoints] == [4096, 2048]


@pytest.fixture(scope="module")
def detecting_activemq(certificates):
    with ActiveMQ(auto_schemes=AUTO_SCHEMES, key_store=certificates.good.key_store, scheduler=False) as broker:
        yield broker


@pytest.mark.parametrize("scheme", AUTO_SCHEMES)
def test_an_auto_url_connects(detecting_activemq, certificates, scheme, name):
    activemq = {"broker-url": detecting_activemq.auto_urls[scheme], "ssl.ca-file": certificates.ca}

    with JmsTemplate.from_settings(Settings.of({"spring.activemq": activemq})) as template:
        template.send(name, {"over": scheme})
        assert template.receive_and_convert(name, dict) == {"over": scheme}


def test_the_embedded_broker_has_no_auto_connector(embedded_broker):
    with pytest.raises(ConfigurationError, match="Give each protocol its own connector"):
        embedded_broker.add_connector("auto://127.0.0.1:0")


def test_the_embedded_brokers_options(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    in_memory = "broker.persistent=false,useShutdownHook=false"
    for query, kept in {in_memory: [], "broker.dataDirectory=here": ["sent"]}.items():
        with template_at(f"vm://{name}?{query}") as template:
            template.send(name, "sent")
        with template_at(f"vm://{name}?{query}") as template:
            assert bodies(template, name) == kept
    assert [path.name for path in tmp_path.iterdir()] == ["here"]

    with template_at(f"vm://{name}?create=false") as template, pytest.raises(JmsConnectionError, match="no broker"):
        template.send(name, "never sent")


@pytest.mark.brokers("tcp")
def test_compression_hides_the_body_on_the_wire_only(broker_url, proxy, template, name):
    link, text = proxy(broker_url), "again and " * 1000
    uncompressed = link.cut_on(b"again and again and again and again")
    with template_at(f"{link.url}?jms.useCompression=true") as sender:
        sender.send(name, text)

    assert not uncompressed.is_set()
    assert bodies(template, name) == [text]


@pytest.mark.brokers("activemq-tcp")
def test_the_client_id_in_the_url_names_the_durable_subscriber(broker_url, template, name):
    listener, seen = collector(f"topic://{name}", subscription="audit")
    with application_at(f"{broker_url}?jms.clientID={name}", listener):
        pass
    template.send(f"topic://{name}", "kept")
    with application_at(broker_url, listener, client_id=name):
        wait_until(lambda: seen == ["kept"])


@pytest.mark.brokers("tcp")
@pytest.mark.parametrize(
    ("on_url", "on_destination"),
    [
        ("jms.prefetchPolicy.all=3", ""),
        ("jms.prefetchPolicy.queuePrefetch=3", ""),
        ("jms.prefetchPolicy.all=9", "consumer.prefetchSize=3"),
    ],
)
def test_a_fixed_prefetch_is_what_the_broker_dispatches(broker_url, template, name, on_url, on_destination):
    in_flight = []

    @jms_listener(f"{name}?{on_destination}")
    def handle(message: Message):
        if not in_flight:
            in_flight.append(wait_until(lambda: max(0, queue_statistics(template, name)["inflightCount"] - 2)) + 2)

    template.send_all(name, list("0123456789"))
    with application_at(f"{broker_url}?{on_url}", handle):
        assert wait_until(lambda: in_flight) == [3]


@pytest.mark.brokers("network")
@pytest.mark.parametrize("option", ["consumer.exclusive=true", "consumer.priority=5"])
def test_one_consumer_can_be_preferred(broker_url, template, name, option):
    (plain, to_plain), (preferred, to_preferred) = collector(name), collector(f"{name}?{option}")
    with application_at(f"{broker_url}?jms.prefetchPolicy.all=100", plain, preferred):
        template.send_all(name, list("0123456789"))
        wait_until(lambda: len(to_plain + to_preferred) == 10)

    assert to_plain == []


@pytest.mark.brokers("embedded-tcp")
def test_a_destination_takes_a_selector_and_reports_what_it_does_not_know(template, name, caplog):
    template.send(name, "low", priority=1)
    template.send(name, "high", priority=9)

    assert (
        template.receive_and_convert(f"{name}?consumer.selector=JMSPriority%3E5&consumer.dispatchAsync=true") == "high"
    )
    assert "consumer.dispatchAsync has no effect" in caplog.text


@pytest.mark.brokers("vm", "activemq-tcp", "activemq-stomp")
def test_a_message_must_match_the_destination_s_selector_and_the_call_s(template, name):
    for size, region in (("small", "eu"), ("large", "us"), ("large", "eu")):
        template.send(name, f"{size} {region}", properties={"size": size, "region": region})

    source = f"{name}?consumer.selector=region='eu' OR region='uk'"
    assert template.receive_and_convert(source, str, selector="size = 'large'", timeout=30) == "large eu"


@pytest.mark.parametrize("preferred", ["first", "second"])
def test_priority_backup_prefers_its_broker_on_each_connect(name, preferred):
    url = f"failover:(vm://first{name},vm://second{name})?priorityBackup=true"
    url += f"&priorityURIs=vm://second{name}" if preferred == "second" else ""
    with BrokerService(f"first{name}", persistent=False), BrokerService(f"second{name}", persistent=False):
        for _ in range(20):
            with JmsTemplate.from_url(url) as template:
                template.send("q", "text")

        with JmsTemplate.from_url(f"vm://{preferred}{name}") as template:
            assert len(list(template.browse("q"))) == 20


def test_each_broker_of_a_failover_url_gets_its_own_login(secured_activemq, proxy, name):
    down = proxy(secured_activemq.url)
    down.refuse()
    first = down.url.replace("://", "://other:wrong@")
    second = secured_activemq.url.replace("://", f"://{ADMIN.name}:{ADMIN.password}@")

    with JmsTemplate.from_url(f"failover:({first},{second})?randomize=false") as template:
        template.send(name, "text")
        assert template.receive_and_convert(name, str, timeout=30) == "text"


@pytest.mark.parametrize(
    ("url", "given", "login"),
    [
        ("tcp://bob:secret@a", ("ann", None), ("ann", None)),
        ("tcp://a?jms.userName=bob&jms.password=secret", ("ann", None), ("ann", None)),
        ("tcp://bob:secret@a?jms.userName=ann", (None, None), ("ann", None)),
        ("tcp://bob:secret@a", ("bob", None), ("bob", "secret")),
        ("tcp://bob@a", (None, "secret"), ("bob", "secret")),
        ("failover:(tcp://bob:secret@a,tcp://b)", (None, None), ("bob", "secret")),
    ],
)
def test_a_password_is_never_sent_for_another_user(url, given, login):
    options = ConnectionOptions.parse(url, *given)
    assert options.login_at(options.url.endpoints[-1]) == login
