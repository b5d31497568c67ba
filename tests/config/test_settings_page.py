"""docs/settings.md agrees with the code."""

import re
from pathlib import Path

from jmsframework.config import Settings
from jmsframework.config.review import REMOVED, RENAMED

PAGE = (Path(__file__).parents[2] / "docs/settings.md").read_text(encoding="utf-8")


def tables(title):
    """Full key and second column of each row below a heading. A table's header holds its keys' prefix."""
    section = PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]
    rows, prefix = {}, ""
    for first, second in re.findall(r"(?m)^\| `(\S+)` \| (.*?) ?\|", section):
        if first.endswith("."):
            prefix = first
        else:
            rows[prefix + first] = second.strip("`")
    return rows


def test_the_tables_hold_every_key_with_its_default():
    documented = tables("Keys") | tables("Keys without effect")
    as_documented = Settings.of(
        {key: text for key, text in documented.items() if text} | {"spring.activemq.broker-url": None}
    )
    defaults = {key: value for key, value, _ in Settings.of().effective()}

    assert {key: value for key, value, _ in as_documented.effective()} == defaults
    assert {key: bool(text) for key, text in documented.items()} == {
        key: value not in (None, [], {}) for key, value in defaults.items()
    }


def test_exactly_the_keys_listed_as_without_effect_are_reported():
    rows = Settings.of().effective()
    rows = [row for row in rows if row.key != "spring.jms.brokers"]
    settings = Settings.of({key: {"a": "b"} if value == {} else sample(key, value) for key, value, _ in rows})

    reported = {notice.split()[1] for notice in settings.notices if "transacted is true" not in notice}
    assert reported == tables("Keys without effect").keys()


def sample(key, default):
    special = {"delivery-mode": "persistent", "broker-url": "ssl://mq"}
    special |= {"property-naming": "camelCase", "epoch-unit": "seconds"}
    return special.get(key.rpartition(".")[2], default or "1")


def test_every_older_key_is_listed():
    assert tables("Older keys") == RENAMED | dict.fromkeys(REMOVED, "removed")
