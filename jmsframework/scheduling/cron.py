"""Cron expressions. cronsim reads Unix's dialect, and this module adds what Spring's has beyond that."""

import calendar
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from cronsim import CronSim, CronSimError

from jmsframework.model.errors import ConfigurationError

_MACROS = {
    "@YEARLY": "0 0 0 1 1 *",
    "@ANNUALLY": "0 0 0 1 1 *",
    "@MONTHLY": "0 0 0 1 * *",
    "@WEEKLY": "0 0 0 * * 0",
    "@DAILY": "0 0 0 * * *",
    "@MIDNIGHT": "0 0 0 * * *",
    "@HOURLY": "0 0 * * * *",
}
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_EVERY_HOUR = ("*", "*/1", "0/1", "0-23")
# The rarest day, a 29 February on a given weekday, can be 40 years away.
_YEARS_AHEAD = 41
_FORMS = (
    "Write Spring's six fields (second, minute, hour, day of month, month, day of week), as in '0 */2 * * * ?', "
    "or Unix's five, which have no second."
)


class Cron:
    """Raises ConfigurationError for an expression that cannot be read, or that never comes."""

    def __init__(self, expression: str, zone: tzinfo) -> None:
        self.zone = zone
        self._text = " ".join(expression.split())
        fields = _MACROS.get(self._text.upper(), self._text.upper()).split()
        if len(fields) not in (5, 6):
            raise ConfigurationError(f"The cron expression {expression!r} has {len(fields)} field(s). {_FORMS}")
        is_spring = len(fields) == 6
        second, minute, hour, day, month, weekday = fields if is_spring else ["0", *fields]
        day, weekday = ("*" if field == "?" else field for field in (day, weekday))
        weekday = _number_weekdays(weekday)
        self._follows_real_time = hour in _EVERY_HOUR
        self._day_rules: list[Callable[[date], bool]] = []
        try:
            if is_spring:
                # Unix takes a day that fits either of the two day fields, and Spring only one that fits both.
                self._day_rules = [_day_rule(term) for term in day.split(",")] if day != "*" else []
                day, weekday = "*", weekday.replace("*/", "1-7/")  # Spring counts its steps from Monday
            self._fields = f"{second} {minute} {hour} {day} {month} {weekday}"
            self.next_after(datetime.now(UTC))
        except CronSimError as error:
            raise ConfigurationError(f"The cron expression {expression!r} is not valid: {error}. {_FORMS}") from None

    def next_after(self, moment: datetime) -> datetime:
        """When the clocks change, an hourly job goes on by real time. Any other runs once for each time it names."""
        local = moment.astimezone(self.zone)
        if self._follows_real_time:
            return self._next_match(local).astimezone(UTC)
        wall_clock = local.replace(tzinfo=None)
        while True:
            wall_clock = self._next_match(wall_clock)
            if (tick := _first_reached(wall_clock, self.zone)) > moment:
                return tick

    def __str__(self) -> str:
        return f"{self._text} ({self.zone})"

    def _next_match(self, after: datetime) -> datetime:
        last_year = after.year + _YEARS_AHEAD
        while (match := next(CronSim(self._fields, after), None)) and match.year <= last_year:
            if not self._day_rules or any(fits(match.date()) for fits in self._day_rules):
                return match
            after = match.replace(hour=23, minute=59, second=59, fold=1)
        raise ConfigurationError(f"The cron expression {self._text!r} names a day that never comes. Check its days.")


def _number_weekdays(field: str) -> str:
    """Sunday is 7 at the end of a range, and 0 at its start."""
    for number, name in enumerate(_WEEKDAYS, start=1):
        field = field.replace(name, str(number))
    return re.sub(r"\b7-", "0-", field)


def _day_rule(term: str) -> Callable[[date], bool]:
    if before_last := re.fullmatch(r"L-([1-9]|[12][0-9]|30)", term):
        return lambda day: day.day == _length_of_month(day) - int(before_last[1])
    if near := re.fullmatch(r"(0?[1-9]|[12][0-9]|3[01])W", term):
        return lambda day: day.day == _nearest_weekday(day, int(near[1]))

    def fits(day: date) -> bool:
        midnight = datetime.combine(day, time())
        return next(CronSim(f"0 0 {term} * *", midnight - timedelta(seconds=1))) == midnight

    fits(date.today())  # raises now for a bad term, which an earlier term of the list could hide for weeks
    return fits


def _length_of_month(day: date) -> int:
    return calendar.monthrange(day.year, day.month)[1]


def _nearest_weekday(month: date, number: int) -> int | None:
    """The day from Monday to Friday that is nearest to this day of the month, without leaving the month."""
    days = range(1, _length_of_month(month) + 1)
    weekdays = (each for each in days if month.replace(day=each).weekday() < calendar.SATURDAY)
    return min(weekdays, key=lambda each: abs(each - number)) if number in days else None


def _first_reached(wall_clock: datetime, zone: tzinfo) -> datetime:
    """The first time that the zone's clocks show this, or the moment at which they jump over it."""
    while True:
        moment = wall_clock.replace(tzinfo=zone, fold=0).astimezone(UTC)
        if moment.astimezone(zone).replace(tzinfo=None) == wall_clock:
            return moment
        wall_clock = wall_clock.replace(second=0) + timedelta(minutes=1)
