import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from jmsframework import JmsTemplate, Queue
from tests.support.activemq import ADMIN, GUEST


def by_name(outcome):
    return {each.pop("destination"): each for each in outcome.objects}


@pytest.mark.brokers("vm", "tcp")
def test_stats_show_depth_consumers_in_and_out(cli, template, name):
    template.send_all(name, ["a", "b", "c"])
    template.receive(name)
    template.send(f"topic://{name}", "event")

    figures = by_name(cli("stats", "--json"))

    expected = {"depth": 2, "depth_is_at_least": False, "consumers": 0, "enqueued": 3, "dequeued": 1}
    assert figures[f"queue://{name}"] == expected
    assert figures[f"topic://{name}"]["enqueued"] == 1
    assert not [each for each in figures if "Advisory" in each or "Statistics" in each or "temp-" in each]
    assert cli("stats", name).out == f"DESTINATION\tDEPTH\tCONSUMERS\tIN\tOUT\nqueue://{name}\t2\t0\t3\t1\n"
    assert f"has no queue://{name}.typo" in cli("stats", f"{name}.typo").err


@pytest.mark.brokers("stomp")
def test_over_stomp_the_named_queues_are_counted(cli, template, name):
    template.send_all(name, ["a", "b"])

    outcome = cli("stats", name)

    assert "STOMP cannot carry statistics" in outcome.err
    assert f"queue://{name}\t2\t-" in outcome.out


def test_without_the_plugin_stats_count_what_they_can_and_leave_no_request(jms, secured_activemq, name):
    url = secured_activemq.url.replace("//", f"//{ADMIN.name}:{ADMIN.password}@")
    with JmsTemplate.from_url(url) as template:
        template.send_all(name, ["a", "b"])
        template.send_all(f"{name}.deep", map(str, range(450)))
        template.receive(f"{name}.*", selector="absent", timeout=0)

        outcome = jms("stats", "--url", url)

        assert "statisticsBrokerPlugin" in outcome.err
        assert f"queue://{name}\t2\t-" in outcome.out
        assert f"queue://{name}.deep\t400+\t-" in outcome.out
        assert f"{name}.*" not in outcome.out
        for request in ("Broker", "Destination.>"):
            assert template.receive(Queue(f"ActiveMQ.Statistics.{request}"), timeout=0) is None


def test_a_user_who_may_not_ask_gets_the_queues_that_they_may_read(jms, secured_activemq, name, tmp_path):
    (tmp_path / "application.yaml").write_text("spring.activemq: {user: overruled, password: by-the-url}")
    url = secured_activemq.url.replace("//", f"//{GUEST.name}:{GUEST.password}@")
    jms("send", f"public.{name}", "a", "--url", url)

    outcome = jms("stats", f"public.{name}", "--url", url)

    assert "may not ask" in outcome.err
    assert f"queue://public.{name}\t1\t-" in outcome.out


@pytest.mark.brokers("embedded-tcp")
def test_watch_redraws_on_a_terminal_and_shows_markup_as_text(template, broker_url, tmp_path):
    template.send("[red]first", "a")
    template.send("z", "a")  # the last row has no line break after it
    screen, terminal = pty.openpty()
    command = sys.executable, "-m", "jmsframework", "stats", "--watch", "--interval", "0.1", "--url", broker_url
    watcher = subprocess.Popen(command, stdout=terminal, cwd=tmp_path, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    try:
        with open(screen, encoding="utf-8") as lines:
            next(line for line in lines if "queue://[red]first " in line)
            template.send("[red]later", "a")
            next(line for line in lines if "later" in line)
            watcher.send_signal(signal.SIGINT)
            with suppress(OSError):  # how a terminal ends
                lines.read()  # or the watcher could block on a full one
            assert watcher.wait() == 0
    finally:
        watcher.kill()


def test_config_shows_each_value_with_its_origin_and_masks_secrets(jms, tmp_path):
    (tmp_path / "application.yaml").write_text("spring.activemq: {user: me, password: s3cret, pasword: x}\n")
    (tmp_path / "application-prod.yaml").write_text("spring.activemq.broker-url: tcp://me:s3cret@mq.example:1\n")

    table = jms("config", "--profile", "prod")
    masked = jms("--profile", "prod", "config", "--json")
    (shown,) = jms("config", "--json", "--show-secrets", "--url", "vm://other").objects

    assert "spring.activemq.user\tme\tapplication.yaml" in table.out
    assert "pasword" in table.err
    assert "mq.example" in masked.objects[0]["spring.activemq.broker-url"]
    assert "s3cret" not in table.out + masked.out
    assert (shown["spring.activemq.password"], shown["spring.activemq.broker-url"]) == ("s3cret", "vm://other")
    assert shown["spring.activemq.close-timeout"] == 15_000


def test_a_broken_settings_file_is_one_line(jms, tmp_path):
    (tmp_path / "application.yaml").write_text("spring:\n  activemq: [\n")

    assert "application.yaml" in jms("config", fails=True).error


def test_a_profile_with_no_file_sends_nothing_and_config_says_why(jms, tmp_path):
    assert "The profile prod is active" in jms("send", "q", "x", "--profile", "prod", fails=True).error
    assert "The profile prod is active" in jms("config", "--profile", "prod").err
    assert list(tmp_path.iterdir()) == []
