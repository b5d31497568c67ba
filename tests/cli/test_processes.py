"""The commands that keep running."""

import json
import signal
import socket
import textwrap

import pytest

from jmsframework import ConnectionFactory, JmsSecurityError, JmsTemplate, TlsOptions
from tests.support import http
from tests.support.activemq import ADMIN
from tests.support.ports import HOST
from tests.support.processes import python_script

ANY_PORT = f"{HOST}:0"
LISTENER = """
    import logging
    from jmsframework import JmsApplication, jms_listener

    print("imported")

    @jms_listener("${queue:plain}")
    def echo(text: str):
        logging.info("handled %s", text)
"""


def test_the_broker_serves_the_messages_of_the_default_one_and_its_console(jms, start):
    jms("send", "q", "stored")
    connectors = "--connector", f"tcp://{ANY_PORT}", "--connector", f"stomp://{ANY_PORT}"

    with start("broker", *connectors, "--console", ANY_PORT) as broker:
        tcp, stomp, console = (broker.expect(rf"{scheme}://\S+")[0] for scheme in ("tcp", "stomp", "http"))
        assert "stored" in http.get(f"{console}queue?name=q").text
        assert jms("receive", "q", "--url", stomp).out == "stored\n"
        jms("send", "q", "over tcp", "--url", tcp)
        assert jms("browse", "q", "--json").objects[0]["body"] == "over tcp"
        assert broker.terminate() == 0

    assert jms("receive", "q").out == "over tcp\n"


def test_the_broker_takes_its_users_tls_and_connectors_from_the_settings(start, write, certificates, tmp_path):
    write(
        "application.yaml",
        f"""
        spring.activemq.embedded:
          connectors: [ssl://{ANY_PORT}]
          users: {{me: s3cret}}
          ssl: {{cert-file: {certificates.good.certificate}, key-file: {certificates.good.key}}}
        """,
    )

    with start("broker", "--data-dir", "elsewhere") as broker:
        url = broker.expect(r"ssl://\S+")[0]
        broker.expect("The console is off. It would bypass the broker's users")
        factory = ConnectionFactory(url, tls=TlsOptions(ca_file=certificates.ca))
        factory.create_connection("me", "s3cret").close()
        with pytest.raises(JmsSecurityError):
            factory.create_connection("me", "wrong")
        broker.signal(signal.SIGINT)
        assert broker.wait() == 0

    assert sorted(each.name for each in tmp_path.iterdir()) == ["application.yaml", "elsewhere"]


def test_the_defaults_are_activemqs_ports_on_loopback(jms):
    text = " ".join(jms("broker", "--help").out.split())

    assert "tcp://127.0.0.1:61616 and stomp://127.0.0.1:61613" in text
    assert "127.0.0.1:8161" in text


def test_a_default_console_port_that_is_taken_does_not_stop_the_broker(tmp_path):
    script = """
        import sys
        from jmsframework.cli import app, servers
        servers.DEFAULT_CONSOLE, servers.DEFAULT_CONNECTORS = sys.argv[1], [sys.argv[2]]
        app(["broker"])
    """
    with socket.create_server((HOST, 0)) as taken:
        address = f"{HOST}:{taken.getsockname()[1]}"
        with python_script(script, address, f"tcp://{ANY_PORT}", cwd=tmp_path) as broker:
            url = broker.expect(r"tcp://\S+")[0]
            broker.expect("The console is off. .* Choose another with --console")
            with JmsTemplate.from_url(url) as template:
                assert template.send("q", "served")


@pytest.mark.parametrize(("address", "advice"), [("0.0.0.0:0", "JMS_CONSOLE_PASSWORD"), ("localhost", "HOST:PORT")])
def test_a_console_is_refused_off_loopback_without_a_password_or_without_a_port(jms, monkeypatch, address, advice):
    monkeypatch.delenv("JMS_CONSOLE_PASSWORD", raising=False)

    assert advice in jms("console", "--console", address, fails=True).error


def test_the_console_serves_activemq_behind_its_password(start, activemq, name):
    with JmsTemplate.from_url(activemq.url) as template:
        template.send(name, "waiting")

    with start("console", "--url", activemq.url, "--console", ANY_PORT, env={"JMS_CONSOLE_PASSWORD": "pw"}) as console:
        url = console.expect(r"http://\S+")[0]
        assert http.get(url).status_code == 401
        assert name in http.get(url, auth=("", "pw")).text
        assert console.terminate() == 0


@pytest.mark.brokers("embedded-tcp")
@pytest.mark.parametrize(
    ("target", "ending"),
    [
        ("shop", ""),
        (
            "shop.listeners:worker",
            "from jmsframework import Settings\nworker = JmsApplication(echo, settings=Settings.load())",
        ),
    ],
    ids=["scanned", "named"],
)
def test_run_applies_the_profile_and_the_url(start, write, template, broker_url, target, ending):
    write("shop/__init__.py", "")
    write("shop/listeners.py", textwrap.dedent(LISTENER) + ending)
    write("application-prod.yaml", "queue: from-profile")
    message_id = template.send("from-profile", "hello")

    with start("--url", broker_url, "run", target, "--profile", "prod") as application:
        application.expect("handled hello")
        assert application.terminate() == 0

    assert "queue://from-profile" in application.output
    assert f"[echo {message_id}] handled hello" in application.output


@pytest.mark.parametrize(
    "form", ["tcp://{user}:{password}@{at}", "tcp://{at}?jms.userName={user}&jms.password={password}"]
)
def test_run_prefers_the_login_in_the_url_to_that_of_the_file(start, write, secured_activemq, name, form):
    write("shop.py", LISTENER)
    write("application.yaml", f"queue: {name}\nspring.activemq: {{user: overruled, password: by-the-url}}")
    url = form.format(user=ADMIN.name, password=ADMIN.password, at=f"{HOST}:{secured_activemq.port}")

    with start("run", "shop", "--url", url) as application:
        application.expect(f"queue://{name} .* consuming")


def test_reload_restarts_when_a_settings_file_changes(start, write, tmp_path):
    write("shop.py", LISTENER)
    write("draft", "queue: changed")

    with start("run", "shop.py", "--reload") as application:
        application.expect("queue://plain")
        # A write is two changes, and a second restart would interrupt the first.
        (tmp_path / "draft").rename(tmp_path / "application.yaml")
        application.expect("queue://changed")
        assert application.terminate() == 0

    assert "Traceback" not in application.output


@pytest.mark.parametrize(
    ("source", "arguments", "advice"),
    [
        ("", ["absent"], "no module 'absent'"),
        ("app = 1", ["{}:app"], "no JmsApplication named 'app'"),
        ("a, b = JmsApplication(), JmsApplication()", ["{}"], "Name one"),
        ("app = JmsApplication(settings=Settings.of())", ["{}", "--profile", "prod"], "prod is not active"),
    ],
)
def test_run_says_what_is_wrong_with_its_target(jms, write, name, source, arguments, advice):
    write(f"{name}.py", f"from jmsframework import JmsApplication, Settings\n{source}")

    assert advice in jms("run", *(each.format(name) for each in arguments), fails=True).error


def test_asyncapi_describes_the_listeners_without_a_broker(jms, write, name, tmp_path):
    write(f"{name}.py", LISTENER)

    document = json.loads(jms("asyncapi", name).out)

    assert document["asyncapi"].startswith("3.")
    assert [channel["address"] for channel in document["channels"].values()] == ["plain"]
    assert not (tmp_path / "jms-data").exists()


def test_a_missing_extra_is_one_line_that_says_how_to_install_it(tmp_path):
    script = """
        import contextlib, sys
        sys.modules.update(watchfiles=None, uvicorn=None, jinja2=None)
        from jmsframework.cli import app
        for arguments in (["run", "shop", "--reload"], ["console", "--console", sys.argv[1]]):
            with contextlib.suppress(SystemExit):
                app(arguments)
    """
    with python_script(script, ANY_PORT, cwd=tmp_path) as commands:
        commands.wait()

    advice = [line.partition("In a clone of jmsframework, run: ")[2] for line in commands.lines]
    assert advice == ['pip install ".[reload]"', 'pip install ".[console]"']


def test_a_command_starts_without_the_libraries_that_others_need(tmp_path):
    script = """
        import atexit, sys
        from jmsframework.cli import app
        heavy = {"rich", "starlette", "uvicorn", "jinja2", "lark", "watchfiles"}
        atexit.register(lambda: print(heavy & set(sys.modules)))
        app(["send", "q", "x"])
    """
    with python_script(script, cwd=tmp_path) as command:
        assert (command.wait(), command.lines[-1]) == (0, "set()")
