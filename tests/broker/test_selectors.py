import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jmsframework.broker.selectors import MAX_SELECTOR_LENGTH, compile_selector
from jmsframework.model.destination import Queue, Topic
from jmsframework.model.errors import InvalidSelectorError
from tests.support.selectors import ANSWERS, REFUSED, message, selectors


def test_selectors_give_the_answers_in_the_table():
    assert {text: compile_selector(text)(message()) for text in ANSWERS} == ANSWERS


@pytest.mark.parametrize(("text", "advice"), REFUSED.items())
def test_a_mistake_is_refused_with_its_cure(text, advice):
    with pytest.raises(InvalidSelectorError, match=re.escape(advice)):
        compile_selector(text)


def test_the_error_points_at_the_mistake():
    with pytest.raises(InvalidSelectorError) as raised:
        compile_selector("total > 5 AND " * 10 + "region != 'eu'")

    sentence, excerpt, pointer = str(raised.value).splitlines()
    assert "character 148" in sentence
    assert excerpt[pointer.index("^") :] == "!= 'eu'"


@pytest.mark.parametrize(
    ("text", "headers"),
    [
        ("JMSType = 'order'", {"type": "order"}),
        ("JMSPriority > 6", {"priority": 7}),
        ("JMSCorrelationID LIKE 'c-%'", {"correlation_id": "c-1"}),
        ("JMSTimestamp = 1700000000000", {"timestamp": 1_700_000_000_000}),
        ("JMSExpiration > 0", {"expiration": 5}),
        ("JMSDeliveryMode = 'PERSISTENT'", {"persistent": True}),
        ("JMSXGroupID = 'g' AND JMSXGroupSeq = 2", {"group_id": "g", "group_sequence": 2}),
        ("JMSRedelivered AND JMSXDeliveryCount = 3", {"redelivery_counter": 2}),
        ("JMSReplyTo = 'topic://replies'", {"reply_to": Topic("replies")}),
        ("JMSDestination = 'queue://first'", {"original_destination": Queue("first")}),
        ("JMSXUserID = 'ann' AND JMSMessageID = 'ID:test:1:2:3'", {"user_id": "ann"}),
    ],
)
def test_headers_are_selected_on(text, headers):
    assert compile_selector(text)(message(**headers))
    assert not compile_selector(text)(message())


def test_properties_are_read_only_when_needed_and_damaged_ones_match_nothing():
    damaged = message(marshalled_properties=b"\0\0\0\x09", priority=9)

    assert compile_selector("JMSPriority = 9 OR n = 7")(damaged)
    assert not compile_selector("n IS NULL")(damaged)


@pytest.mark.parametrize("text", ["s * 2 > 1", "NOT (s * 2 > 1)", "yes + 1 = 2", "-s = 1"])
def test_arithmetic_on_what_is_no_number_is_unknown(text):
    assert not compile_selector(text)(message())


@pytest.mark.parametrize("text", ["REGEX('a.*', s)", "XPATH '/order'"])
def test_extensions_of_activemq_are_refused_by_name(text):
    with pytest.raises(InvalidSelectorError, match="no functions, XPATH or XQUERY"):
        compile_selector(text)


@pytest.mark.parametrize("text", ["", "  ", "convert_string_expressions:"])
def test_a_blank_selector_takes_every_message(text):
    assert compile_selector(text)(message({}))


@pytest.mark.parametrize(
    "text",
    [
        " OR ".join(f"id = '{n}'" for n in range(3000)),
        "(" * 2999 + "id = '0'" + "".join(f" OR id = '{n}')" for n in range(1, 3000)),
        "id IN (" + ",".join(f"'{n}'" for n in range(3000)) + ")",
    ],
    ids=["flat", "bracketed", "in"],
)
def test_thousands_of_alternatives_work(text):
    assert compile_selector(text)(message({"id": "2999"}))
    assert not compile_selector(text)(message({"id": "3000"}))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("a" * (MAX_SELECTOR_LENGTH + 1), "limit is 65535"),
        ("NOT " * 5000 + "a", "100 operators deep"),
        ("a OR (" * 5000 + "a" + ")" * 5000, "100 operators deep"),
        ("1+" * 5000 + "1 > 0", "100 operators deep"),
        ("n = " + "9" * 5000, "Java long"),
        (f"s LIKE '{'_' * 1001}'", "1000 characters"),
    ],
    ids=["length", "not", "brackets", "sum", "number", "pattern"],
)
def test_a_selector_past_a_limit_is_refused(text, limit):
    with pytest.raises(InvalidSelectorError, match=limit):
        compile_selector(text)


def test_selectors_that_would_take_exponential_time_finish():
    assert not compile_selector(f"s LIKE '{'%a' * 400}%b'")(message({"s": "a" * 100_000}))
    assert not compile_selector("(" * 45 + "n" + " NOT BETWEEN 1 AND 2) + 1" * 45 + " > 0")(message())


@given(st.text("ab%_.\n", max_size=7), st.text("ab%_.\n", max_size=7))
def test_like_agrees_with_a_backtracking_match(pattern, value):
    naive = re.escape(pattern).replace("%", ".*").replace("_", ".")
    for candidate in (value, pattern, pattern.replace("%", value)):
        expected = re.fullmatch(naive, candidate, re.DOTALL) is not None
        assert compile_selector(f"s LIKE '{pattern}'")(message({"s": candidate})) == expected


@given(st.text())
def test_any_string_can_be_quoted(value):
    quoted = "'" + value.replace("'", "''") + "'"

    assert compile_selector(f"s = {quoted} AND s IN ({quoted})")(message({"s": value}))


@given(selectors(), selectors())
def test_de_morgans_laws_hold_with_unknowns(first, second):
    def answer(text):
        return compile_selector(text)(message()), compile_selector(f"NOT ({text})")(message())

    assert answer(f"NOT (({first}) AND ({second}))") == answer(f"NOT ({first}) OR NOT ({second})")
    assert answer(first) != (True, True)


@given(selectors(), st.data())
def test_a_damaged_selector_is_refused_or_gives_an_answer(text, data):
    cut = data.draw(st.integers(0, len(text)))
    damaged = text[:cut] + data.draw(st.text("'()+-*/%<>=,. 0xeLns", max_size=3)) + text[cut + 1 :]
    try:
        selector = compile_selector(damaged)
    except InvalidSelectorError as error:
        assert "not valid at character" in str(error)
    else:
        assert isinstance(selector(message()), bool)
