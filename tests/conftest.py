"""Fixtures for the whole suite: brokers, servers, and the choice of brokers that a test runs on."""

import gc
import os
import signal
import sys
import uuid
from contextlib import ExitStack, contextmanager

import hypothesis
import pytest

from jmsframework.concurrency.logs import flush_logs
from tests.support import NotInstalledError, policies
from tests.support.activemq import ADMIN, AWKWARD, GUEST, MIB, ActiveMQ
from tests.support.certificates import Certificates
from tests.support.java import Java
from tests.support.mariadb import MariaDB
from tests.support.order import start_with_groups
from tests.support.postgres import Postgres
from tests.support.processes import PROJECT_ROOT, python_path_with
from tests.support.proxy import Proxy
from tests.support.running_broker import RunningBroker

BROKERS = ("vm", "embedded-tcp", "embedded-stomp", "activemq-tcp", "activemq-nio", "activemq-stomp")
BROKER_GROUPS = {
    "all": BROKERS,
    "default": ("vm", "embedded-tcp", "embedded-stomp", "activemq-tcp", "activemq-stomp"),
    # All that is not STOMP: vm:// carries OpenWire's commands too, though on no socket.
    "openwire": ("vm", "embedded-tcp", "activemq-tcp", "activemq-nio"),
    "stomp": ("embedded-stomp", "activemq-stomp"),
    "network": ("embedded-tcp", "embedded-stomp", "activemq-tcp", "activemq-stomp"),
    "tcp": ("embedded-tcp", "activemq-tcp"),
    "embedded": ("vm", "embedded-tcp", "embedded-stomp"),
    "activemq": ("activemq-tcp", "activemq-nio", "activemq-stomp"),
}

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--broker-url",
        action="append",
        default=[],
        help="run the tests of the shared ActiveMQ, and no others, on this running broker; once for each protocol",
    )
    parser.addoption(
        "--production-policies",
        action="store_true",
        help="run the tests of the shared ActiveMQ, and no others, with production's policies on every destination",
    )


def pytest_configure(config):
    choices = ", ".join([*BROKERS, *BROKER_GROUPS])
    config.addinivalue_line("markers", f"brokers(*names): what `broker_url` runs on, out of {choices}")
    # A developer's own settings must not point the tests at a broker that matters.
    for variable in list(os.environ):
        if variable.upper().startswith("SPRING_"):
            del os.environ[variable]
    # A shell starts a background job with SIGINT ignored, which the processes that tests interrupt would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Container images often turn bytecode off. Each of the hundreds of child processes would then compile the package.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False


def pytest_generate_tests(metafunc):
    if "broker_id" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("brokers")
        names = marker.args if marker else ["default"]
        chosen = {broker for name in names for broker in BROKER_GROUPS.get(name, [name])}
        if unknown := chosen.difference(BROKERS):
            raise pytest.UsageError(f"{metafunc.definition.nodeid} names unknown brokers: {sorted(unknown)}")
        metafunc.parametrize("broker_id", sorted(chosen, key=BROKERS.index))


def pytest_collection_modifyitems(config, items):
    if config.getoption("--production-policies"):
        policies.choose_tests(config, items)
    elif urls := config.getoption("--broker-url"):
        broker = RunningBroker(urls)
        config.hook.pytest_deselected(items=[item for item in items if not broker.serves(item)])
        items[:] = filter(broker.serves, items)
        for item in items:
            if difference := broker.difference_in(item):
                item.add_marker(pytest.mark.skip(difference))
    if hasattr(config, "workerinput"):
        start_with_groups(items, config.workerinput["workercount"])


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # The modules and tests stay to the end, and each full collection would stop every thread to look through them.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _refuse_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip_in_ci((yield))


def _refuse_skip_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        _path, _line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI. {reason}"
    return report


@contextmanager
def _skip_if_not_installed():
    try:
        yield
    except NotInstalledError as missing:
        pytest.skip(str(missing))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with _skip_if_not_installed():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with _skip_if_not_installed():
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def quick_python():
    """Has child processes find our `sitecustomize`, which spares them most garbage collection."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", python_path_with(PROJECT_ROOT / "tests/support/startup"))
        yield


@pytest.fixture
def plain_python(monkeypatch):
    """Child processes collect garbage as a user's do. For tests of memory, and of the interpreter's exit."""
    monkeypatch.setenv("PYTHONPATH", str(PROJECT_ROOT))


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def activemq(pytestconfig):
    """The shared broker. A test that stops or freezes a broker starts an `ActiveMQ()` of its own."""
    urls = pytestconfig.getoption("--broker-url")
    options = policies.EVERYWHERE if pytestconfig.getoption("--production-policies") else {}
    with RunningBroker(urls) if urls else ActiveMQ(**options) as broker:
        yield broker


@pytest.fixture(scope="session")
def secured_activemq(certificates):
    """All that `activemq` is not: users, TLS, 1 MiB frames, no scheduler and no statistics."""
    with ActiveMQ(
        users=(ADMIN, GUEST, AWKWARD),
        max_frame_size=MIB,
        scheduler=False,
        statistics=False,
        key_store=certificates.good.key_store,
        trust_store=certificates.trust_store,
    ) as broker:
        yield broker


@pytest.fixture(scope="session")
def production_activemq():
    """It has the settings of production brokers, each for the destinations with one prefix, and takes MQTT."""
    with ActiveMQ(amend=policies.by_prefix, auto_schemes=("mqtt",)) as broker:
        yield broker


@pytest.fixture(scope="session")
def careless_activemq(production_activemq):
    """It discards dead letters, has no virtual topics, and is in a network with `production_activemq`."""
    with ActiveMQ(amend=policies.careless_and_bridged_to(production_activemq.url), scheduler=False) as broker:
        yield broker


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture(scope="session")
def java():
    with Java() as peer:
        yield peer


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


class _FlushedCapture:
    """The I/O thread's records reach their handlers from another thread, so each look at them waits for that one."""

    def __init__(self, capture):
        self._capture = capture

    def __getattr__(self, name):
        flush_logs(30)
        return getattr(self._capture, name)


@pytest.fixture
def caplog(caplog):
    return _FlushedCapture(caplog)


@pytest.fixture
def name():
    """A name that no other test uses, for destinations, client ids and embedded brokers."""
    return f"test{uuid.uuid4().hex[:12]}"


@pytest.fixture
def proxy():
    """`proxy(url)` puts a `Proxy` in front of a broker until the test ends."""
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(Proxy(url, **options))


@pytest.fixture
def embedded_broker(name, tmp_path_factory):
    """This test's own persistent broker, at `vm://<name>`."""
    from jmsframework import BrokerService

    with BrokerService(name, persistent=True, data_dir=tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture
def broker_url(request, broker_id, name):
    """Each broker in turn; `@pytest.mark.brokers(...)` chooses them, and `broker_id` tells which."""
    product, _, scheme = broker_id.partition("-")
    if product == "activemq":
        broker = request.getfixturevalue("activemq")
        return {"tcp": broker.url, "nio": broker.nio_url, "stomp": broker.stomp_url}[scheme]
    broker = request.getfixturevalue("embedded_broker")
    return broker.add_connector(f"{scheme}://127.0.0.1:0") if scheme else f"vm://{name}"


@pytest.fixture
def settings(broker_url, name):
    from jmsframework import Settings

    return Settings.of({"spring.activemq.broker-url": broker_url, "spring.application.name": name})


@pytest.fixture
def template(broker_url):
    from jmsframework import JmsTemplate

    with JmsTemplate.from_url(broker_url) as template:
        yield template
