"""When a schedule is due. A year of ticks cannot be waited for, so these ask the schedules themselves."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from jmsframework.scheduling.cron import Cron
from jmsframework.scheduling.schedule import Interval


def ticks(expression, after, count, zone="UTC"):
    zone = ZoneInfo(zone)
    cron, moment = Cron(expression, zone), datetime.fromisoformat(after).replace(tzinfo=zone)
    return [(moment := cron.next_after(moment)).astimezone(zone) for _ in range(count)]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0 */2 * * * ?", "00:02:00 00:04:00 00:06:00"),
        ("*/2 * * * *", "00:02:00 00:04:00 00:06:00"),
        ("5/20 * * * * *", "00:00:05 00:00:25 00:00:45 00:01:05"),
        ("0 0/30 8-9 * * *", "08:00:00 08:30:00 09:00:00 09:30:00 08:00:00"),
        ("0 0 5-5 * * *", "05:00:00 05:00:00"),
        ("  0\t0  6,19 * * * ", "06:00:00 19:00:00"),
        ("@hourly", "01:00:00 02:00:00"),
    ],
)
def test_times_of_day(expression, expected):
    found = ticks(expression, "2027-01-01", len(expected.split()))

    assert " ".join(f"{tick:%H:%M:%S}" for tick in found) == expected


# 1 January 2027 is a Friday.
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0 0 0 13 * FRI", "08-13 10-13"),  # Spring wants both
        ("0 0 13 * FRI", "01-08 01-13 01-15"),  # Unix takes either
        ("0 0 0 ? * mon-fri", "01-04 01-05"),
        ("0 0 0 ? * SAT-SUN", "01-02 01-03 01-09"),
        ("0 0 0 ? * SUN-MON", "01-03 01-04 01-10"),
        ("0 0 0 ? * 0", "01-03 01-10"),
        ("0 0 0 ? * 7", "01-03 01-10"),
        ("0 0 0 ? * */2", "01-03 01-04 01-06 01-08"),
        ("0 0 * * */2", "01-02 01-03 01-05 01-07"),
        ("0 0 0 */10 * ?", "01-11 01-21 01-31 02-01"),
        ("0 0 0 L * ?", "01-31 02-28 03-31"),
        ("0 0 0 L-3 * ?", "01-28 02-25 03-28"),
        ("0 0 0 LW * ?", "01-29 02-26 03-31"),
        ("0 0 0 15,L * ?", "01-15 01-31 02-15"),
        ("0 0 0 1W 5,8 ?", "05-03 08-02"),  # a Saturday and a Sunday
        ("0 0 0 15W MAY,AUG ?", "05-14 08-16"),
        ("0 0 0 31W * ?", "01-29 03-31 05-31"),
        ("0 0 0 ? * 5L", "01-29 02-26"),
        ("0 0 0 ? * THUL", "01-28 02-25"),
        ("0 0 0 ? * FRI#2", "01-08 02-12"),
        ("0 0 0 ? * SUN#1,MON#5", "01-03 02-07 03-07 03-29"),
        ("0 0 0 29 2 ?", "02-29 02-29"),
        ("@daily", "01-02 01-03"),
        ("@midnight", "01-02 01-03"),
        ("@weekly", "01-03 01-10"),
        ("@monthly", "02-01 03-01"),
        ("@yearly", "01-01 01-01"),
        ("@annually", "01-01 01-01"),
    ],
)
def test_days(expression, expected):
    found = ticks(expression, "2027-01-01", len(expected.split()))

    assert " ".join(f"{tick:%m-%d}" for tick in found) == expected


# Berlin's clocks jump from 02:00 to 03:00 on 28 March 2027, and from 03:00 back to 02:00 on 31 October.
@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        ("0 30 2 * * ?", "2027-03-27", "27T02:30+0100 28T03:00+0200 29T02:30+0200"),
        ("30 2 * * *", "2027-03-27", "27T02:30+0100 28T03:00+0200 29T02:30+0200"),
        ("0 */30 2,3 * * ?", "2027-03-28", "28T03:00+0200 28T03:30+0200 29T02:00+0200"),
        ("0 30 * * * ?", "2027-03-28T01:00", "28T01:30+0100 28T03:30+0200"),
        ("0 30 2 * * ?", "2027-10-30", "30T02:30+0200 31T02:30+0200 01T02:30+0100"),
        ("30 2 * * *", "2027-10-30", "30T02:30+0200 31T02:30+0200 01T02:30+0100"),
        ("0 30 * * * ?", "2027-10-31T02:00", "31T02:30+0200 31T02:30+0100 31T03:30+0100"),
    ],
)
def test_the_days_when_the_clocks_change(expression, after, expected):
    found = ticks(expression, after, len(expected.split()), "Europe/Berlin")

    assert " ".join(f"{tick:%dT%H:%M%z}" for tick in found) == expected


def test_a_process_that_starts_in_the_repeated_hour_does_not_repeat_its_tick():
    berlin = ZoneInfo("Europe/Berlin")

    tick = Cron("0 30 2 * * ?", berlin).next_after(datetime(2027, 10, 31, 2, 10, fold=1, tzinfo=berlin))

    assert tick == datetime(2027, 11, 1, 2, 30, tzinfo=berlin)


# Santiago and Havana change their clocks at midnight, and Lord Howe by half an hour.
@pytest.mark.parametrize("zone", ["America/New_York", "America/Santiago", "America/Havana", "Australia/Lord_Howe"])
def test_a_year_has_one_daily_tick_for_each_day_and_an_even_beat_of_frequent_ones(zone):
    for hour in (0, 1, 2, 23):
        days = [tick.date() for tick in ticks(f"0 15 {hour} * * ?", "2027-01-01", 365, zone)]
        assert {later - earlier for earlier, later in pairwise(days)} == {timedelta(days=1)}

    noons = [datetime(2027, 1, 1, 12, tzinfo=ZoneInfo(zone)) + timedelta(days=day) for day in range(365)]
    eves = [eve for eve, day in pairwise(noons) if eve.utcoffset() != day.utcoffset()]
    assert len(eves) == 2
    for eve in eves:
        beats = [tick.timestamp() for tick in ticks("0 */30 * * * ?", str(eve.date()), 3 * 48, zone)]
        assert {later - earlier for earlier, later in pairwise(beats)} == {1800}
    assert [tick.day for tick in ticks("0 0 * 20 * ?", "2027-01-01", 12 * 24, zone)] == [20] * 12 * 24


def test_an_interval_has_the_same_ticks_whenever_it_is_asked():
    every = Interval(timedelta(minutes=10))
    noon = datetime(2027, 1, 1, 12, tzinfo=UTC)

    assert {every.next_after(noon - timedelta(seconds=early)) for early in (0.001, 1, 599, 600)} == {noon}
    assert every.next_after(noon) == noon + timedelta(minutes=10)
