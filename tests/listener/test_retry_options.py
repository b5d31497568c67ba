"""A `Retry` waits as it was written, or is refused."""

import math

import pytest

from jmsframework import ConfigurationError, JmsApplication, Retry, Settings, jms_listener


def waits(retry, count):
    return [retry.delay_after(failures) for failures in range(1, count + 1)]


def test_only_a_max_delay_that_was_given_holds_long_waits_back():
    assert waits(Retry(initial_delay=60, multiplier=10), 4) == [60, 600, 6000, 60_000]
    assert waits(Retry(initial_delay="1m", multiplier=10, max_delay="1h"), 4) == [60, 600, 3600, 3600]
    assert Retry(max_redeliveries=-1, initial_delay=10).delay_after(10_000) == 320  # the sixth wait


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"max_redeliveries": -2}, "max_redeliveries is -2"),
        ({"max_redeliveries": "3"}, "max_redeliveries is '3'"),
        ({"multiplier": 0.5}, "multiplier is 0.5"),
        ({"multiplier": math.nan}, "multiplier is nan"),
        ({"initial_delay": "soon"}, "initial_delay"),
        ({"initial_delay": math.inf}, "initial_delay is infinite"),
        ({"initial_delay": 60, "max_delay": 30}, "initial delay of 60s is above its max delay of 30s"),
        ({"never": ("KeyError",)}, "never has 'KeyError'"),
        ({"never": KeyError()}, "never has KeyError"),
        ({"delayed": "1m"}, "delayed is '1m'"),
        ({"delayed": ["1m"], "max_redeliveries": -1}, "delayed would never apply"),
    ],
)
def test_a_retry_that_cannot_work_is_refused_and_named(options, named):
    with pytest.raises(ConfigurationError, match=named):
        Retry(**options)


@pytest.mark.parametrize(
    ("options", "retry", "named"),
    [({"retry": 3}, {}, "retry is 3"), ({}, {"initial-delay": "1m", "max-delay": "1s"}, "above its max delay")],
)
def test_a_listener_whose_retry_cannot_work_stops_the_start(options, retry, named):
    listener = jms_listener("orders", id="worker", **options)(lambda body: None)
    settings = Settings.of(
        {"spring.jms.listener.retry": retry, "spring.activemq.broker-url": "vm://unused?create=false"}
    )

    with pytest.raises(ConfigurationError, match=f"worker.*{named}"):
        JmsApplication(listener, settings=settings).start()
