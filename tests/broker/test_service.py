"""Starting, stopping, connectors and users."""

import threading

import pytest

from jmsframework import (
    BrokerService,
    ConfigurationError,
    IllegalStateError,
    JmsConnectionError,
    JmsSecurityError,
    JmsTemplate,
    Settings,
    TlsOptions,
)
from jmsframework.wire import commands as wire
from tests.support.processes import python_script
from tests.support.waiting import wait_until

LOOPBACK = "tcp://127.0.0.1:0"


@pytest.fixture
def secured(cleanup, name):
    users = {"ada": "s3cret-ada", "bob": "s3cret-bob"}
    return cleanup.enter_context(BrokerService(name, persistent=False, users=users)).add_connector(LOOPBACK)


def test_connector_added_before_the_start_keeps_its_port_across_a_restart(name, dial):
    broker = BrokerService(name, persistent=False)
    url = broker.add_connector("nio://127.0.0.1:0")
    for _ in range(2):
        with broker:
            client = dial(url).log_in()
            client.send("q", "gone with its broker")
            assert broker.statistics().queues["q"].waiting == 1
        with pytest.raises(ConnectionResetError):
            client.take(wire.ProducerAck)


def test_data_directory_may_start_with_a_tilde(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    with BrokerService(name, data_dir="~/data"):
        assert (tmp_path / "data" / name / "messages.db").exists()


def test_stop_leaves_no_thread_behind(name, tmp_path):
    before = set(threading.enumerate())

    with BrokerService(name, data_dir=tmp_path):
        (thread,) = [each for each in set(threading.enumerate()) - before if each.name == "jms-store"]

    wait_until(lambda: not thread.is_alive())


@pytest.mark.usefixtures("plain_python")
def test_broker_that_is_left_running_closes_its_store_at_exit(tmp_path):
    source = "import sys, jmsframework; jmsframework.BrokerService(data_dir=sys.argv[1]).start()"

    with python_script(source, tmp_path) as process:
        assert (process.wait(), process.output) == (0, "")

    assert {file.name for file in (tmp_path / "localhost").iterdir()} == {
        ".gitignore",
        "lock",
        "messages.db",
        "service.lock",
    }


def test_name_is_one_brokers_alone(embedded_broker, name):
    with pytest.raises(IllegalStateError, match="already runs"):
        BrokerService(name, persistent=False).start()

    assert embedded_broker.statistics().connections == 0


def test_name_cannot_leave_the_data_directory(tmp_path):
    with pytest.raises(ConfigurationError, match="cannot name a broker"):
        BrokerService("../elsewhere", data_dir=tmp_path / "data").start()


def test_connector_mistakes_are_named(embedded_broker, caplog):
    url = embedded_broker.add_connector(f"{LOOPBACK}?transport.trace=true")

    assert "transport.trace has no effect" in caplog.text
    with pytest.raises(JmsConnectionError, match="Cannot listen on"):
        embedded_broker.add_connector(url)
    with pytest.raises(ConfigurationError, match="needs a certificate"):
        embedded_broker.add_connector("ssl://127.0.0.1:0")
    with pytest.raises(ConfigurationError, match="give the broker users"):
        embedded_broker.add_connector("tcp://0.0.0.0:0")


@pytest.mark.parametrize(
    ("user", "password"), [("ada", "s3cret-bob"), ("eve", "s3cret-ada"), ("ada", ""), (None, None)]
)
def test_wrong_login_is_refused_and_cut_off(secured, dial, caplog, user, password):
    client = dial(secured)

    with pytest.raises(JmsSecurityError, match="user name or password is invalid"):
        client.log_in(user=user, password=password)

    with pytest.raises(ConnectionResetError):
        client.take(wire.Response)
    assert "s3cret" not in caplog.text


def test_nothing_is_taken_before_the_login(secured, dial):
    with pytest.raises(JmsSecurityError, match="not logged in"):
        dial(secured).send("q", "sneaked")


def test_user_cannot_evict_another_by_its_connection_id(secured, dial):
    ada = dial(secured).log_in(user="ada", password="s3cret-ada")

    with pytest.raises(JmsSecurityError, match="another user"):
        dial(secured, connection_id=ada.id.value).log_in(user="bob", password="s3cret-bob")

    ada.send("q", "still connected")


def test_client_in_the_same_process_needs_no_password(secured, name):
    with JmsTemplate.from_url(f"vm://{name}") as local, JmsTemplate.from_url(secured, "ada", "s3cret-ada") as remote:
        local.send("q", "hello")

        assert remote.receive("q", timeout=10).body == "hello"


def test_user_without_a_password_is_a_mistake():
    with pytest.raises(ConfigurationError, match="'ada' needs a name and a password"):
        BrokerService(users={"ada": ""})


@pytest.mark.parametrize("scheme", ["ssl", "stomp+ssl"])
def test_tls_connector_serves_a_client_that_trusts_its_certificate(name, certificates, scheme):
    tls = TlsOptions(cert_file=certificates.good.certificate, key_file=certificates.good.key)
    with BrokerService(name, persistent=False, tls=tls) as broker:
        url = broker.add_connector(f"{scheme}://127.0.0.1:0")
        settings = Settings.of({"spring.activemq.broker-url": url, "spring.activemq.ssl.ca-file": str(certificates.ca)})
        with JmsTemplate.from_settings(settings) as jms:
            jms.send("q", "private")

            assert jms.receive("q", timeout=10).body == "private"
