"""Which application `MODULE[:app]` stands for, and which settings it gets."""

import json

import pytest

from tests.support.processes import python

IMPORTS = "from jmsframework import JmsApplication, Settings, jms_listener\n"
LISTENER = "@jms_listener('${queue:scanned}')\ndef handle(text: str): ...\n"
OWN = "JmsApplication(__package__, settings=Settings.of({'queue': 'own'}))"


@pytest.fixture
def package(tmp_path, name):
    def package(modules, folder="."):
        for module, source in {"__init__": "", "listeners": LISTENER, **modules}.items():
            path = tmp_path / folder / name / f"{module}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(IMPORTS + source)
        return name

    return package


def queues(outcome):
    return [channel["address"] for channel in json.loads(outcome.out)["channels"].values()]


@pytest.mark.parametrize(
    ("modules", "queue"),
    [
        ({"worker": f"jms = {OWN}"}, "own"),
        ({"worker": f"jms = {OWN}", "web/views": "from ..worker import jms as app"}, "own"),
        ({"worker": f"def create_app(): return {OWN}\napp = create_app()"}, "own"),
        ({"__main__": f"app = {OWN}\nif __name__ == '__main__': raise SystemExit(1)"}, "own"),
        ({"__init__": f"app = {OWN}", "worker": "other = JmsApplication()"}, "own"),
        ({"__main__": "app = JmsApplication(__package__)\nraise SystemExit(1)"}, "scanned"),
        ({"test_worker": f"def test_it(): {OWN}"}, "scanned"),
    ],
)
def test_the_application_that_a_package_defines_is_used(jms, package, modules, queue):
    assert queues(jms("asyncapi", package(modules))) == [queue]


@pytest.mark.parametrize(
    ("modules", "advice"),
    [
        ({"a": f"app = {OWN}", "b": f"worker = {OWN}"}, "several applications. Name one of {0}.a:app, {0}.b:worker."),
        ({"web": "jms = JmsApplication()"}, "{0}.web:jms has no sources"),
        ({"worker": f"def main(): {OWN}.run()"}, "worker.py, line 2 sets up a JmsApplication"),
        ({"__main__": f"{OWN}.run()"}, "__main__.py, line 2 sets up a JmsApplication"),
    ],
)
def test_a_package_with_no_one_application_to_use_is_refused(jms, package, name, modules, advice):
    assert advice.format(name) in jms("asyncapi", package(modules), fails=True).error


def test_settings_are_found_beside_the_target(jms, package, tmp_path, monkeypatch):
    target = package({}, "project")
    (tmp_path / "project/application.yaml").write_text("queue: beside")
    monkeypatch.syspath_prepend(tmp_path / "project")

    assert queues(jms("asyncapi", target)) == ["beside"]


def test_run_runs_the_packages_application(package, tmp_path):
    with python("-m", "jmsframework", "run", package({"worker": f"jms = {OWN}"}), cwd=tmp_path) as application:
        application.expect("queue://own .* consuming")
        assert application.terminate() == 0
