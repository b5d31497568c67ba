import pytest

from jmsframework import (
    ConnectionFactory,
    IllegalStateError,
    JmsApplication,
    JmsTemplate,
    Retry,
    Settings,
    jms_listener,
)
from jmsframework.testing import JmsTestKit


@jms_listener("${shop.queue:orders}", send_to="done")
def bill(order: int):
    return order


@pytest.fixture
def real_url(embedded_broker):
    return embedded_broker.add_connector("tcp://127.0.0.1:0")


@pytest.mark.parametrize(
    "spring",
    [
        "{}",
        "{activemq: {broker-url: 'vm://localhost?broker.dataDirectory=data'}}",
        "{activemq: {broker-url: '${UNSET_URL}', password: '${UNSET_PASSWORD}'}}",
        "{activemq: {broker-url: ''}}",
    ],
)
def test_the_file_is_read_but_for_its_broker(jms, project, spring):
    (project / "application.yaml").write_text(f"shop.queue: sales\nmanagement.server.port: 1\nspring: {spring}")

    app = jms.start(bill)
    jms.send("sales", 7)
    jms.wait_until_idle()

    assert jms.payloads("done", int) == [7]
    assert app.settings.management.server.port is None
    assert [each.name for each in project.iterdir()] == ["application.yaml"]


def test_neither_the_environment_nor_the_test_can_name_another_broker(embedded_broker, real_url, jms, monkeypatch):
    url = f"failover:({real_url})?jms.redeliveryPolicy.maximumRedeliveries=2"
    monkeypatch.setenv("SPRING_ACTIVEMQ_BROKERURL", url)

    from_environment = jms.start(bill)
    jms.start(bill, settings={"spring": {"activemq": {"brokerUrl": real_url}}})
    jms.start(JmsApplication(bill, settings=Settings.of({"spring.activemq.broker-url": real_url})))
    with JmsTemplate.from_settings() as template, ConnectionFactory(real_url).create_connection():
        template.send("orders", 7)
        jms.wait_until_idle()
        assert embedded_broker.statistics().connections == 0

    assert jms.payloads("done", int) == [7]
    assert from_environment.listeners["bill"].config.retry.max_redeliveries == 2


def test_a_connected_template_is_led_to_each_test_and_back(real_url):
    with JmsTemplate.from_url(real_url) as template:
        template.send("orders", "before")
        for text in ("first", "second"):
            with JmsTestKit() as jms:
                template.send("orders", text)
                assert jms.payloads("orders") == [text]
        template.send("orders", "after")

        assert [message.body for message in template.browse("orders")] == ["before", "after"]


def test_an_application_at_module_level_serves_test_after_test_and_is_then_as_it_was(real_url):
    @jms_listener("orders", retry=Retry(0))
    def forward(order: int):
        template.send("done", order)
        if order < 0:
            raise ValueError

    settings = Settings.of({"spring.activemq.broker-url": real_url})
    app = JmsApplication(forward, settings=settings)
    template = app.template

    for order in (1, 2):
        with JmsTestKit() as jms:
            assert jms.start(app) is app
            template.send_all("orders", [order, -1])
            jms.wait_until_idle(tolerate=ValueError)
            assert jms.payloads("done", int) == [order], "the template still joins the transaction"

    assert (app.settings, app.sources, app.error_handler) == (settings, (forward,), None)
    with app:
        template.send("orders", 3)
        assert template.receive_and_convert("done", int) == 3
        assert app.health().broker == real_url


def test_an_application_that_already_runs_is_refused(jms):
    with pytest.raises(IllegalStateError, match="Stop it"):
        jms.start(jms.start(bill))


def test_the_urls_options_count_even_if_its_host_is_not_set(jms, tmp_path, monkeypatch):
    options = "jms.redeliveryPolicy.maximumRedeliveries=${TRIES:1}&jms.clientID=${UNSET_ID}"
    (tmp_path / "application.properties").write_text(f"spring.activemq.broker-url=tcp://${{UNSET_HOST}}:1?{options}")
    monkeypatch.chdir(tmp_path)

    jms.start(jms_listener("q")(lambda: 1 / 0))
    jms.send("q", "x")
    jms.wait_until_idle(skip_delays=True, tolerate=ZeroDivisionError)

    assert len(jms.failures) == 2
