import json
import shlex
import shutil

import jsonschema
import pytest
import yaml

from tests.support import http
from tests.support.ports import HOST
from tests.support.processes import python
from tests.support.waiting import wait_until


def succeed(*arguments, cwd):
    with python(*arguments, cwd=cwd) as process:
        assert process.wait() == 0, process.output
    return process.output


def test_the_project_runs_and_its_test_passes(jms, tmp_path, monkeypatch):
    assert "jms run my_shop" in jms("init", "my-shop").out
    project = tmp_path / "my-shop"

    assert "1 passed" in succeed("-m", "pytest", cwd=project)
    assert succeed("-m", "my_shop.sender", 7, cwd=project) == "Placed order 7"
    with python("-m", "jmsframework", "run", "my_shop", cwd=project) as service:
        service.expect("Billing order 7")
        assert service.terminate() == 0
    monkeypatch.chdir(project)

    assert jms("receive", "invoices").objects == [{"order_id": 7}]
    assert jms("config").err == ""
    schema = json.loads((project / "application.schema.json").read_text())
    for file in ("application.yaml", "application-prod.yaml"):
        jsonschema.validate(yaml.safe_load((project / file).read_text()), schema)


@pytest.mark.brokers("embedded-tcp")
def test_what_the_dockerfile_copies_builds_and_runs_with_its_command(jms, tmp_path, broker_url, template):
    jms("init", "my-shop")
    project, image = tmp_path / "my-shop", tmp_path / "image"
    (project / "wheels").mkdir()
    image.mkdir()
    steps = [line.split(" ", 1) for line in (project / "Dockerfile").read_text().splitlines() if line[:1].isupper()]
    for *sources, target in (rest.split() for step, rest in steps if step == "COPY"):
        for source in (project / each for each in sources):
            (shutil.copytree if source.is_dir() else shutil.copy)(source, image / target)
    program, *arguments = json.loads(dict(steps)["CMD"])
    env = dict(each.split("=") for each in shlex.split(dict(steps)["ENV"]))
    env |= {"MQ_URL": broker_url, "MANAGEMENT_SERVER_ADDRESS": HOST, "MANAGEMENT_SERVER_PORT": "0"}

    succeed("-m", "build", "--wheel", "--no-isolation", cwd=image)
    assert program == "jms"
    with python("-m", "jmsframework", *arguments, cwd=image, env=env) as service:
        port = service.expect(r"port (\d+)")[1]
        wait_until(lambda: http.get(f"http://{HOST}:{port}/health").is_success)
        template.send("orders", {"id": 7})
        assert json.loads(service.expect("Billing order 7").string)["service"] == {"name": "my-shop"}
        assert service.terminate() == 0


def test_a_folder_that_exists_is_used_but_no_file_is_overwritten(jms, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "README.md").write_text("mine")

    assert "README.md exists already" in jms("init", "shop", fails=True).error
    assert [(each.name, each.read_text()) for each in (tmp_path / "shop").iterdir()] == [("README.md", "mine")]

    (tmp_path / "shop" / "README.md").rename(tmp_path / "shop" / "NOTES.md")
    jms("init", "shop/")
    assert (tmp_path / "shop" / ".gitignore").exists()


@pytest.mark.parametrize("name", ["2fast", "my shop", "a.b", "class", "email", "pydantic", "tests"])
def test_a_name_that_could_not_be_imported_is_refused(jms, tmp_path, name):
    assert "name" in jms("init", name, fails=True).error
    assert list(tmp_path.iterdir()) == []
