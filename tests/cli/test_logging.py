"""What `jms run` makes of the `logging.*` keys."""

import json
from datetime import datetime

import pytest

from jmsframework import Settings

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
TEXT = 'two\nlines, "quoted", 张 \x1b[2J'
TRACED = f"""
    import logging, warnings
    from decimal import Decimal

    from opentelemetry.sdk.trace import TracerProvider

    from jmsframework import Retry, jms_listener
    from jmsframework.observability import Tracing

    tracing = Tracing(TracerProvider())

    @jms_listener("orders", retry=Retry(0))
    def bill(text: str):
        logging.getLogger("shop").warning("%s", {TEXT!r}, extra={{"total": Decimal("1.50"), "level": "x", "id": 7}})
        warnings.warn("outdated")
        raise ValueError("no stock")
"""
LEVELS = """
    import logging
    from jmsframework import on_startup

    @on_startup
    def speak():
        for name in ("my_shop", "my_shop.noisy", "mute", "grouped", "other"):
            for level in (logging.DEBUG, logging.INFO, logging.ERROR):
                logging.getLogger(name).log(level, "said %s %s", name, level)
        print("spoken")
"""


@pytest.fixture
def run_traced(jms, start, write):
    def run(settings):
        write("shop.py", TRACED)
        write("application.yaml", f"spring.application.name: billing\n{settings}")
        parent = f"traceparent=00-{TRACE_ID}-b7ad6b7169203331-01"
        message_id = jms("send", "orders", "x", "-p", parent).out.strip()
        with start("run", "shop") as application:
            application.expect("gave up")
            assert application.terminate() == 0
        return application, message_id

    return run


def records(application, field):
    """That of the handler, that of its failure, and that of the start. Every line must be JSON."""
    lines = list(map(json.loads, application.lines))
    assert any("outdated" in line[field] for line in lines)
    return [next(line for line in lines if text in line[field]) for text in (TEXT, "gave up", "Started")]


def test_ecs(run_traced):
    application, message_id = run_traced("logging.structured: {format.console: ecs, ecs.service.environment: test}")
    said, failed, started = records(application, "message")

    assert datetime.fromisoformat(said.pop("@timestamp")).tzinfo
    assert said.pop("process")["pid"] == application.pid
    assert said.pop("span") == failed["span"]
    assert said == {
        "log": {"level": "WARN", "logger": "shop"},
        "service": {"name": "billing", "environment": "test"},
        "message": TEXT,
        "trace": {"id": TRACE_ID},
        "ecs": {"version": "8.11"},
        "listener_id": "bill",
        "message_id": message_id,
        "total": "1.50",
        "level": "x",
        "id": 7,
    }
    assert (failed["listener_id"], failed["message_id"], failed["trace"]["id"]) == ("bill", message_id, TRACE_ID)
    assert (failed["error"]["type"], failed["error"]["message"]) == ("ValueError", "no stock")
    assert "shop.py" in failed["error"]["stack_trace"]
    assert not started.keys() & {"listener_id", "message_id", "trace", "span", "error"}


def test_logstash(run_traced):
    application, message_id = run_traced("logging.structured.format.console: LOGSTASH")
    said, failed, _ = records(application, "message")

    expected = {"@version": "1", "logger_name": "shop", "level": "WARN", "level_value": 30000, "total": "1.50"}
    ids = {"listener_id": "bill", "message_id": message_id, "traceId": TRACE_ID}
    assert said.items() >= (expected | ids).items()
    assert failed.items() >= ids.items()
    assert "ValueError: no stock" in failed["stack_trace"]


def test_gelf(run_traced):
    application, message_id = run_traced("logging.structured.format.console: gelf")
    said, failed, started = records(application, "short_message")

    expected = {"version": "1.1", "host": "billing", "level": 4, "_level_name": "WARN", "_level": "x", "_id_": 7}
    ids = {"_listener_id": "bill", "_message_id": message_id, "_traceId": TRACE_ID}
    assert said.items() >= (expected | ids).items()
    assert failed.items() >= (ids | {"level": 3, "_error_type": "ValueError"}).items()
    assert "ValueError: no stock" in failed["full_message"]
    assert started["level"] == 6


def test_plain_lines_name_the_trace_too(run_traced):
    application, message_id = run_traced("")

    assert f"[bill {message_id} {TRACE_ID}] two" in application.output
    assert [line for line in application.lines if f"[{TRACE_ID}] " in line and "gave up" in line]
    assert "\x1b" not in application.output


def test_levels_come_from_files_groups_and_variables(start, write):
    write("my_shop.py", LEVELS)
    write(
        "application.yaml",
        """
        logging:
          group.ours: grouped, absent
          level: {ROOT: WARN, my_shop.noisy: error, mute: OFF, ours: info, org.springframework: TRACE}
        """,
    )

    with start("run", "my_shop", env={"LOGGING_LEVEL_MY_SHOP": "debug"}) as application:
        application.expect("spoken")
        assert application.terminate() == 0

    assert [line.partition("said ")[2] for line in application.lines[:-1]] == [
        *("my_shop 10", "my_shop 20", "my_shop 40", "my_shop.noisy 40", "grouped 20", "grouped 40", "other 40")
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [("", "MINE said other 20"), ("logging.structured.format.console: logstash", '"message": "said other 20"')],
)
def test_the_applications_own_set_up_stays_except_where_a_key_says_otherwise(start, write, settings, expected):
    write("shop.py", LEVELS + "    logging.basicConfig(level='INFO', format='MINE %(message)s')")
    write("application.yaml", f"logging.level.mute: off\n{settings}")

    with start("run", "shop") as application:
        application.expect("spoken")

    assert expected in application.output
    assert application.output.count("said other 20") == 1
    assert "mute" not in application.output


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ("logging.level.shop: loud", "logging.level[shop] must be 'trace', 'debug'"),
        ("logging.structured.format.console: com.example.Format", "must be 'ecs', 'logstash' or 'gelf'"),
    ],
)
def test_a_wrong_key_stops_the_command_but_not_the_library(jms, write, name, settings, advice):
    write(f"{name}.py", LEVELS)
    write("application.yaml", settings)

    assert advice in jms("run", name, fails=True).error
    assert Settings.load().notices == []
