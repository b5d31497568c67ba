"""Real ActiveMQ is asked the same questions as the embedded broker."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jmsframework import InvalidSelectorError, JmsTemplate
from tests.support.selectors import ANSWERS, PROPERTIES, REFUSED, selectors


@pytest.mark.brokers("tcp")
def test_the_table_holds_on_both_brokers(template, name):
    template.send(name, "", properties=PROPERTIES, persistent=False)

    assert {text: bool(list(template.browse(name, selector=text))) for text in ANSWERS} == ANSWERS
    for text in REFUSED:
        with pytest.raises(InvalidSelectorError):
            list(template.browse(name, selector=text))


def test_generated_selectors_pick_the_same_messages_on_both_brokers(activemq, embedded_broker, name):
    others = {"n": -3, "big": 0.5, "wide": 2**40, "d": 7, "digits": "2.5", "s": "7", "word": "no", "yes": 1}
    with JmsTemplate.from_url(activemq.url) as theirs, JmsTemplate.from_url(f"vm://{name}") as ours:
        for template in (theirs, ours):
            for priority, properties in enumerate([PROPERTIES, others, {}]):
                template.send(name, "", properties=properties, priority=priority, persistent=False)

        # ActiveMQ caches a converting selector under its bare text, so the comment keeps the two kinds apart.
        @settings(max_examples=150)
        @given(st.sampled_from(["", "convert_string_expressions:/**/"]), selectors())
        def compare(prefix, text):
            for selector in (prefix + text, f"{prefix}NOT ({text})"):
                assert _picked(ours, name, selector) == _picked(theirs, name, selector)

        compare()


def _picked(template, queue, selector):
    return {message.priority for message in template.browse(queue, selector=selector)}
