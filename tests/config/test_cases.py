"""Files in the forms that Java services have them.

Each folder of `cases` is loaded with only the variables under `env` of its expected.json.
`expect` holds effective values by key; `error` is text that the refusal must contain.
"""

import json
from pathlib import Path

import pytest

from jmsframework.config import Settings
from jmsframework.model.errors import ConfigurationError

CASES = {
    path.parent: json.loads(path.read_bytes()) for path in sorted(Path(__file__).parent.glob("cases/*/expected.json"))
}


def cases_with(part):
    return [pytest.param(folder, case, id=folder.name) for folder, case in CASES.items() if part in case]


@pytest.mark.parametrize(("folder", "case"), cases_with("expect"))
def test_a_java_services_files_load_unchanged(folder, case):
    rows = Settings.load(folder, environ=case["env"]).effective(show_secrets=True)

    found = {key: value for key, value, _ in rows if key in case["expect"]}
    assert json.dumps(found, sort_keys=True) == json.dumps(case["expect"], sort_keys=True)


@pytest.mark.parametrize(("folder", "case"), cases_with("error"))
def test_a_faulty_file_is_refused_with_its_name_line_and_cause(folder, case):
    with pytest.raises(ConfigurationError, match=r"application\.yml, line \d") as refusal:
        Settings.load(folder, environ=case["env"])

    assert case["error"].lower() in str(refusal.value).lower()
