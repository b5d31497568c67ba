"""Selectors with known answers, and a generator of more. Real ActiveMQ is asked the same questions."""

from hypothesis import strategies as st

from jmsframework.model.destination import Queue
from jmsframework.model.java_types import Byte, Float, Long, Short
from jmsframework.wire.commands import BodyKind, WireMessage
from jmsframework.wire.ids import MessageId, ProducerId
from jmsframework.wire.primitives import encode_properties

PROPERTIES = {
    "n": 7,
    "big": 2**31 - 1,
    "wide": Long(7),
    "tiny": Byte(7),
    "small": Short(7),
    "d": 2.5,
    "f": Float(0.1),
    "s": "it's 50%_off",
    "digits": "7",
    "word": "true",
    "emoji": "a😀b",
    "yes": True,
    "no": False,
}

_CONVERT = "convert_string_expressions:"
_MATCHING = [
    "n = 7",
    "n <> 8 and n >= 7 AnD n <= 7 AND n < 7.5 AND n > 6L",
    "n = 0x7 AND n = 07 AND n + 1 = 010 AND n = 7. AND n = .7e1 AND n = 7E0",
    "wide = n AND n = wide AND tiny = 7 AND small = 7 AND tiny = small",
    "1 + 2 * 3 = n AND (1 + 2) * 3 = 9 AND n - 2 - 1 = 4 AND - -n = +7",
    "n / 2 = 3.5 AND n % 4 = 3 AND -n % 4 = -3",
    "big + 1 < 0 AND big + wide > 0",
    "n / 0 > 1e308 AND 0 / 0 > n / 0 AND -0.0 < 0.0",
    "wide > -9223372036854775808 AND wide < 9223372036854775807",
    "f > 0.1 AND f < 0.2",
    "n BETWEEN 7 AND 8 AND d NOT BETWEEN 3 AND 4",
    "s = 'it''s 50%_off'",
    "s LIKE 'it_s%' AND s LIKE '%!%!_off' ESCAPE '!' AND s NOT LIKE 'IT%' AND s NOT LIKE 'it.s%'",
    "emoji LIKE 'a_b' AND emoji = 'a😀b'",
    "n NOT LIKE '7'",
    "digits IN ('6', '7') AND digits NOT IN ('8')",
    "digits + n = '77' AND digits + d = '72.5' AND digits + f = '70.1' AND digits + 1e10 = '71.0E10'",
    "digits <> 7 AND digits < s",
    "yes AND NOT no AND yes = TRUE AND NOT n",
    "missing IS NULL AND n IS NOT NULL AND N IS NULL AND missing + 1 IS NULL",
    "missing = 1 OR yes",
    "NOT (missing = 1 AND no)",
    "missing = absent AND n <> missing",
    "yes OR no AND no",
    "n /* seven */ = -- and no more\n 7",
    "android IS NULL AND notes IS NULL AND $in_1 IS NULL",
    _CONVERT + "digits = 7 AND digits > 6.5 AND n = '7' AND d = '2.5' AND word = TRUE",
    _CONVERT + "digits BETWEEN 1 AND 10 AND s <> 7",
]
_NOT_MATCHING = [
    "FALSE",
    "NULL",
    "n",
    "digits = 7",
    "digits > 5",
    "digits NOT BETWEEN 1 AND 2",
    "7 = tiny",
    "f = 0.1",
    "missing = 1",
    "missing <> 1",
    "NOT (missing > 1)",
    "NOT missing",
    "NOT (missing = 1 OR no)",
    "missing NOT LIKE 'a'",
    "missing NOT IN ('a')",
    "missing NOT BETWEEN 1 AND 2",
    "n NOT IN ('8')",
    "NOT n = 8",
    "s LIKE 'it'",
    _CONVERT + "s > 0",
    _CONVERT + "n = '7.0'",
    _CONVERT + "tiny = '263'",
]
ANSWERS = dict.fromkeys(_MATCHING, True) | dict.fromkeys(_NOT_MATCHING, False)

#: What both brokers refuse, and the advice that ours gives.
REFUSED = {
    "n == 7": "single =",
    "n != 7": "Write <>",
    "yes && no": "Write AND",
    's = "a"': "single quotes",
    "s = 'a": "no closing quote",
    "n >": "ends too early",
    "(n > 1": "close every bracket",
    "n > 1)": "cannot follow",
    "n = 1 n = 2": "missing operator",
    "n = 09": "cannot follow",
    "n IN (1, 2)": "n = 1 OR n = 2",
    "'a' IN ('a')": "name on its left",
    "n = NULL": "IS NULL",
    "s > 'a'": "Only numbers",
    "NOT n > 5": "NOT (total > 5)",
    "TRUE = 1": "TRUE and FALSE",
    "n + 1": "not a condition",
    "s LIKE 'a' ESCAPE '!!'": "one character",
    "like = 1": "keyword",
    "order.id = 1": "ASCII letters",
    "größe = 1": "ASCII letters",
}


def message(properties=PROPERTIES, **headers):
    producer = ProducerId("ID:test", 1, 2)
    return WireMessage(
        kind=BodyKind.NONE,
        producer_id=producer,
        destination=Queue("orders"),
        message_id=MessageId(producer, 3),
        **{"marshalled_properties": encode_properties(properties), **headers},
    )


def _joined(*parts):
    choices = (st.sampled_from(part) if isinstance(part, list) else part for part in parts)
    return st.tuples(*choices).map(" ".join)


def selectors():
    """Valid selectors over PROPERTIES, without the type errors that make ActiveMQ throw."""
    numbers = st.recursive(
        st.sampled_from(["n", "big", "wide", "d", "missing", "0", "2", "7", "2.5", "-1", "4000000000"]),
        lambda inner: _joined(["("], inner, list("+-*/%"), inner, [")"]) | _joined(["- "], inner),
        max_leaves=3,
    )
    names = st.sampled_from([*PROPERTIES, "missing", "JMSPriority", "JMSType"])
    strings = st.sampled_from(["'7'", "'true'", "'%'", "'_'", "'it%'", "'%0!%%'", "'a_b'", "''"])
    negation = ["", "NOT"]
    conditions = st.one_of(
        names,
        _joined(names | numbers, ["=", "<>", "<", "<=", ">", ">="], numbers),
        _joined(names.filter(lambda name: name not in ("yes", "no")), ["=", "<>"], strings),
        _joined(names | numbers, negation, ["BETWEEN"], numbers, ["AND"], numbers),
        _joined(names, negation, ["LIKE"], strings, ["", "ESCAPE '!'"]),
        _joined(names, negation, ["IN ("], strings, [","], strings, [")"]),
        _joined(names | numbers, ["IS"], negation, ["NULL"]),
    )
    return st.recursive(
        conditions,
        lambda inner: _joined(inner, ["AND", "OR"], inner) | _joined(negation, ["("], inner, [")"]),
        max_leaves=4,
    )
