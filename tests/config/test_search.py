"""Where the settings and the store are found, however the program is started."""

import json
import sys
import types

import pytest

from jmsframework import ConfigurationError, JmsTemplate, Settings
from tests.support.processes import PROJECT_ROOT, python, python_path_with

REMOTE = "spring.activemq.broker-url: tcp://mq:61616"
SHOW = "from jmsframework import Settings\nprint(Settings.load().directory)\n"


@pytest.fixture
def write(tmp_path):
    def write(files):
        for name, text in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    return write


@pytest.fixture
def started(tmp_path, monkeypatch):
    """The settings of a script that was started in a folder."""

    def started(folder, script=None, **options):
        main = types.ModuleType("__main__")
        if script:
            main.__file__ = str(tmp_path / script)
        monkeypatch.setitem(sys.modules, "__main__", main)
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        return Settings.load(**{"environ": {}} | options)

    return started


NEAREST_FIRST = ["a/b/cwd", "x/y/script", "a/b", "a", "x/y", "x"]


@pytest.mark.parametrize("nearest", range(len(NEAREST_FIRST)))
def test_the_first_folder_with_settings_is_the_only_one_read(write, started, nearest):
    write({"a/pyproject.toml": "", "x/.git": ""})
    write({f"{folder}/application.yaml": f"from: {folder}" for folder in NEAREST_FIRST[nearest:]})

    assert started("a/b/cwd", "x/y/script/job.py").as_typed("from") == [NEAREST_FIRST[nearest]]


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (["pyproject.toml", "config/application.properties"], {}),
        (["pyproject.toml", "application.yml", "a/requirements.txt", "a/b/application-test.yaml"], {}),
        (["requirements.txt", "application-prod.yaml"], {"profiles": "prod"}),
        (["manage.py", "shop.yaml", "a/application.yaml"], {"environ": {"SPRING_CONFIG_NAME": "shop"}}),
        (["a/__init__.py", "a/b/__init__.py", "application.yaml"], {}),
    ],
)
def test_the_search_reaches_the_projects_root(write, started, tmp_path, files, options):
    write(dict.fromkeys(files, ""))

    assert started("a/b", **options).directory == tmp_path


def test_the_search_ends_at_the_projects_root(write, started):
    write({".git": "", "application.yaml": REMOTE, "shop/pyproject.toml": ""})

    assert started("shop/jobs").spring.activemq.url == "vm://localhost"


@pytest.mark.parametrize("kind", ["HOME", "TMPDIR", "sticky"])
def test_the_search_never_climbs_into_a_shared_folder(write, started, tmp_path, monkeypatch, kind):
    write({"shared/.git": "", "shared/application.yaml": REMOTE})
    if kind == "sticky":
        (tmp_path / "shared").chmod(0o1777)
    else:
        monkeypatch.setenv(kind, str(tmp_path / "shared"))

    assert started("shared/a", "shared/b/job.py").spring.activemq.url == "vm://localhost"


@pytest.mark.parametrize("place", ["above", "home", "import path"])
def test_settings_that_may_be_the_programs_are_neither_used_nor_ignored(write, started, tmp_path, monkeypatch, place):
    write({"shop/application.yaml": REMOTE})
    if place == "home":
        write({"shop/pyproject.toml": ""})
        monkeypatch.setenv("HOME", str(tmp_path / "shop"))
    elif place == "import path":
        monkeypatch.syspath_prepend(tmp_path / "shop")

    settings = started("elsewhere", None if place == "import path" else "shop/bin/job.py")

    with pytest.raises(ConfigurationError, match=r"shop/application\.yaml seems to name a broker"):
        JmsTemplate.from_settings(settings)


def test_a_named_directory_or_location_is_not_searched_from(write, started):
    write({"pyproject.toml": "", "application.yaml": "from: root", "a/own.yaml": "from: own"})

    assert started("a", directory=".").as_typed("from") == []
    assert started("a", environ={"SPRING_CONFIG_LOCATION": "own.yaml"}).as_typed("from") == ["own"]
    assert started("a", environ={"SPRING_CONFIG_IMPORT": "own.yaml"}).as_typed("from") == ["root", "own"]


def test_paths_start_where_the_settings_are(write, started, tmp_path):
    write({"shop/application.yaml": "spring.activemq.ssl.ca-file: ca.pem"})

    activemq = started("elsewhere", "shop/job.py").spring.activemq

    assert (activemq.ssl.ca_file, activemq.embedded.data_dir) == (tmp_path / "shop/ca.pem", tmp_path / "shop/jms-data")


@pytest.mark.parametrize(
    ("files", "store", "notice"),
    [
        ({}, "cwd", ""),
        ({"shop/jms-data/a": ""}, "shop", ""),
        ({"shop/jms-data/a": "", "cwd/jms-data/a": ""}, "cwd", ""),
        ({"shop/application.yaml": "", "cwd/jms-data/a": ""}, "cwd", ""),
        ({"shop/application.yaml": "", "shop/jms-data/a": "", "cwd/jms-data/a": ""}, "cwd", "is used, and not"),
    ],
)
def test_a_folder_that_has_a_store_keeps_using_it(write, started, tmp_path, files, store, notice):
    write(files)

    settings = started("cwd", "shop/job.py")

    assert settings.spring.activemq.embedded.data_dir == tmp_path / store / "jms-data"
    assert [notice in each for each in settings.notices] == ([True] if notice else [])


def test_a_store_does_not_hold_messages_back_from_the_broker_that_the_settings_name(write, started):
    write({"shop/application.yaml": REMOTE, "cwd/jms-data/a": ""})

    settings = started("cwd", "shop/job.py")

    assert settings.spring.activemq.url == "tcp://mq:61616"
    assert "cwd/jms-data is not used" in settings.notices[0]


@pytest.mark.parametrize("start", ["script", "link", "module", "package", "command"])
def test_the_main_script_is_found_however_python_runs_it(write, tmp_path, start):
    write(
        {
            "project/application.yaml": "",
            "project/shop/__init__.py": SHOW if start == "package" else "",
            "project/shop/job.py": "" if start == "package" else SHOW,
            "bin/shop-job": "import shop.job",
            "bin/shop-1.dist-info/METADATA": "Name: shop",
            "bin/shop-1.dist-info/entry_points.txt": "[console_scripts]\nshop-job = shop.job:main",
        }
    )
    (tmp_path / "link").symlink_to("project/shop/job.py")
    arguments = {"script": ["project/shop/job.py"], "link": ["link"], "command": ["bin/shop-job"]}
    env = {"PYTHONPATH": python_path_with(PROJECT_ROOT, tmp_path / "project")}

    with python(*arguments.get(start, ["-m", "shop.job", "an-argument"]), cwd=tmp_path, env=env) as program:
        assert (program.wait(), program.lines) == (0, [str(tmp_path / "project")])


def test_a_tool_in_the_projects_environment_does_not_lead_to_its_settings(write, started, tmp_path):
    write({"shop/pyproject.toml": "", "shop/application.yaml": REMOTE})

    settings = started("elsewhere", "shop/.venv/lib/site-packages/tool/__main__.py")

    assert settings.directory == tmp_path / "elsewhere"


@pytest.mark.brokers("embedded-tcp")
def test_a_script_and_the_command_reach_the_broker_from_other_folders(write, tmp_path, template, broker_url):
    write(
        {
            "shop/pyproject.toml": "",
            "shop/application.yaml": json.dumps({"spring.activemq.broker-url": broker_url}),
            "shop/jobs/job.py": "from jmsframework import JmsTemplate\nJmsTemplate.from_settings().send('q', 'job')",
        }
    )

    with python("shop/jobs/job.py", cwd=tmp_path) as job:
        assert job.wait() == 0
    with python("-m", "jmsframework", "send", "q", "command", cwd=tmp_path / "shop/jobs") as command:
        assert command.wait() == 0

    assert [template.receive_and_convert("q") for _ in range(2)] == ["job", "command"]
    assert list(tmp_path.rglob("jms-data")) == []
