import codecs
import subprocess
import sys

import pytest

from jmsframework import BytesMessage, JmsApplication, JmsTemplate, MapMessage, ObjectMessage, Queue, StreamMessage
from tests.support.brokers import collector
from tests.support.ports import free_port
from tests.support.processes import python
from tests.support.waiting import wait_until

on_vm = pytest.mark.brokers("vm")

HOSTILE = "[bold red]x[/] \x1b[2J \x9b31m \x07 \r \u202e end"
LINES = ['{"name": "Zoë\u2028", "n": 12345678901234567890.10}', "[1, 2]", '"text"']


def bodies(template, queue):
    return [message.body for message in template.browse(queue)]


def test_a_message_is_sent_browsed_and_received_with_its_options(cli, name):
    options = "-p", "region=EU=1", "--priority", 7, "--correlation-id", "c1", "--reply-to", "answers", "--type", "t"
    sent = cli("send", name, "héllo", *options, "--ttl", 600).out.strip()

    (browsed,) = cli("browse", name, "--json").objects
    (received,) = cli("receive", name, "--json").objects

    expected = {"message_id": sent, "body": "héllo", "kind": "text", "priority": 7, "persistent": True}
    expected |= {"correlation_id": "c1", "reply_to": "queue://answers", "type": "t", "properties": {"region": "EU=1"}}
    assert browsed.items() >= expected.items()
    assert received.items() >= expected.items()
    assert received["expiration"] - received["timestamp"] == 600_000
    assert cli("browse", name).out == ""


def test_receive_takes_as_many_as_asked_and_leaves_the_rest_in_order(cli, template, name, silence):
    template.send_all(name, ["a", "b", "c", "d"])

    assert cli("receive", name, "--count", 2).out == "a\nb\n"
    assert cli("receive", name, "--all", "--timeout", silence).out == "c\nd\n"


@on_vm
def test_too_few_messages_are_printed_and_then_an_error(cli, template, name):
    template.send(name, "only")

    outcome = cli("receive", name, "--count", 2, "--timeout", 0, fails=True)

    assert outcome.out == "only\n"
    assert "Got 1 of 2" in outcome.error


@pytest.mark.brokers("vm", "activemq-tcp")
def test_a_selector_tells_a_typed_property_from_text(cli, name):
    # A selector of its own: ActiveMQ converts strings for any that it has last seen over STOMP.
    cli("send", name, "text", "-p", f"{name}=120")
    cli("send", name, "number", "-p", f"{name}:=120")

    assert cli("browse", name, "--selector", f"{name} > 100").out == "number\n"
    assert cli("receive", name, "--selector", f"{name} > 100").out == "number\n"
    assert cli("browse", name).out == "text\n"


@on_vm
def test_standard_input_is_one_message_of_text_or_bytes(cli, template, name):
    cli("send", name, "-", stdin=codecs.BOM_UTF8 + b"two\nlines")
    cli("send", name, "-", "--bytes", stdin=b"\xff\x00")

    assert bodies(template, name) == ["two\nlines", b"\xff\x00"]
    assert "--bytes" in cli("send", name, "-", stdin=b"\xff", fails=True).error


@on_vm
@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES).encode(),
        ("\r\n".join(LINES) + "\r\n").encode("utf-8-sig"),
        ("\n" + "  \n \n\t".join(LINES) + "\n\n").encode(),
        "\r".join(LINES).encode(),
        "\r\n".join(LINES).encode("utf-16"),
        b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    ],
    ids=["clean", "bom-crlf", "blank-lines", "cr", "utf-16", "joined-files"],
)
def test_json_lines_arrive_as_written_however_the_file_was_saved(cli, template, name, tmp_path, content):
    (tmp_path / "in.jsonl").write_bytes(content)

    ids = cli("send", name, "--file", "in.jsonl").out.split()

    assert [(each.message_id, each.body) for each in template.browse(name)] == list(zip(ids, LINES, strict=True))


@on_vm
@pytest.mark.parametrize("bad", [b'{"a": ', b'"caf\xe9"'])
def test_a_bad_line_is_named_and_nothing_is_sent(cli, template, name, bad):
    assert "Line 3" in cli("send", name, "-f", "-", stdin=b"1\r\n\r\n" + bad + b"\r\n4", fails=True).error
    assert bodies(template, name) == []


@on_vm
def test_every_kind_of_body_is_valid_json(cli, template, name):
    kinds = (
        BytesMessage(b"\xff\x00"),
        MapMessage({"a": float("nan"), "b": b"1"}),
        StreamMessage([1]),
        ObjectMessage("s"),
    )
    template.send_all(name, kinds)

    assert [(each["kind"], each["body"]) for each in cli("browse", name, "--json").objects] == [
        ("bytes", "/wA="),
        ("map", {"a": "nan", "b": "MQ=="}),
        ("stream", [1]),
        ("object", "s"),
    ]


@on_vm
def test_a_body_that_cannot_be_read_is_reported_and_not_consumed(cli, template, name):
    template.send(name, ObjectMessage(b"\xac\xed\x00\x05\x73"))

    assert "stays where it is" in cli("receive", name, fails=True).error
    (left,) = cli("browse", name, "--json").objects
    assert left["body"] is None and left["problem"]


@on_vm
def test_names_and_bodies_cannot_steer_the_terminal(cli, template):
    template.send(Queue(HOSTILE), HOSTILE + "\ud800")

    as_json = cli("browse", HOSTILE, "--json")
    printed = cli("browse", HOSTILE).out + cli("stats").out + as_json.out + cli("dlq", "show", HOSTILE, fails=True).err

    assert not set(printed) & set("\x1b\x9b\x07\r\u202e")
    assert printed.count("[bold red]x[/] \\x1b[2J") == 3
    assert as_json.objects[0]["body"] == HOSTILE + "\ud800"


@pytest.mark.brokers("stomp")
def test_stomp_does_not_consume_a_body_that_it_cannot_carry(cli, broker_id, name, request):
    url = request.getfixturevalue("activemq").url if "activemq" in broker_id else f"vm://{name}"
    with JmsTemplate.from_url(url) as template:
        template.send(name, MapMessage({"total": 7}))

        assert "tcp://" in cli("receive", name, fails=True).error
        assert template.receive(name).body == {"total": 7}


@pytest.mark.brokers("embedded-tcp")
def test_a_reader_that_leaves_early_loses_no_message(template, broker_url, name, tmp_path):
    template.send_all(name, map(str, range(20)))
    command = sys.executable, "-m", "jmsframework", "receive", name, "--all", "--url", broker_url

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=tmp_path) as receiver:
        head = subprocess.run(["head", "-n", "3"], stdin=receiver.stdout, capture_output=True, text=True, check=True)
        receiver.stdout.close()
        assert receiver.stderr.read() == b""

    assert head.stdout.split() + bodies(template, name) == list(map(str, range(20)))


@pytest.mark.brokers("embedded-tcp")
def test_receive_keeps_one_subscription_to_a_topic(template, broker_url, embedded_broker, tmp_path):
    with python("-m", "jmsframework", "receive", "topic://t", "-n", 2, "--url", broker_url, cwd=tmp_path) as receiver:
        wait_until(lambda: any(topic.consumers for topic in embedded_broker.statistics().topics.values()))
        template.send_all("topic://t", ["a", "b"])

        assert (receiver.wait(), receiver.lines) == (0, ["a", "b"])


@pytest.mark.brokers("activemq-tcp")
def test_a_browse_goes_past_activemqs_limit_and_changes_nothing_or_else_says_so(cli, settings, template, name):
    name = f"priority.{name}"  # a queue with no policy entry is browsed to its end
    template.send_all(name, map(str, range(900)))
    template.send(name, "last", properties={"wanted": True})
    assert "More may match" in cli("receive", name, "-s", "wanted", "--timeout", 0, fails=True).error

    for _ in range(2):
        seen = cli("browse", name, "--json")
        assert [(each["body"], each["redelivered"]) for each in seen.objects] == [
            (body, False) for body in [*map(str, range(900)), "last"]
        ]
        assert seen.err == ""
    assert cli("browse", name, "-s", "wanted").out == "last\n"

    with JmsApplication(collector(name, selector="absent")[0], settings=settings):
        assert "There may be more" in cli("browse", name).err


@pytest.mark.brokers("vm", "activemq-tcp")
def test_a_drain_prints_a_backlog_in_order_and_stops_short_of_what_it_cannot_read(cli, template, name):
    numbers = list(map(str, range(1500)))
    template.send_all(name, [*numbers, ObjectMessage(b"\xac\xed\x00\x05\x73"), "after"])

    assert cli("receive", name, "--all", fails=True).out.split() == numbers
    assert [(each["body"], each["redelivered"]) for each in cli("browse", name, "--json").objects] == [
        (None, False),
        ("after", False),
    ]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["sned"], "'send'"),
        (["send", "q"], "a body or --file"),
        (["send", "q", "x", "-p", "oops"], "name=text"),
        (["send", "q", "x", "-p", "n:=seven"], "not a number"),
        (["send", "q", "x", "-p", f"n:={2**64}"], "does not fit"),
        (["send", "q", "x", "--loud"], ". See --help"),
        (["send", "q", "in.jsonl"], "--file"),
        (["send", "q", "--file", "absent.jsonl"], "absent.jsonl"),
        (["send", "ftp://q", "x"], "not a destination"),
        (["browse", "topic://t"], "Only a queue"),
        (["browse", "q", "--selector", "a == 1"], "single ="),
        (["stats", "--url", "localhost"], "Write it like"),
        (["dlq", "replay"], "--all"),
    ],
)
def test_a_mistake_is_one_line_that_says_what_to_do(jms, tmp_path, arguments, advice):
    (tmp_path / "in.jsonl").write_text("1")

    assert advice in jms(*arguments, fails=True).error


def test_a_broker_that_is_down_is_one_line_without_the_password(jms):
    error = jms("send", "q", "x", "--url", f"tcp://me:s3cret@127.0.0.1:{free_port()}", fails=True).error

    assert "Connection refused" in error
    assert "s3cret" not in error


def test_messages_outlive_the_command_on_the_default_broker(jms):
    jms("send", "q", "kept")

    assert jms("receive", "q").out == "kept\n"
