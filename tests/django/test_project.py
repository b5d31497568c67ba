"""The example project, as its user runs it."""

import re

import httpx
import pytest

from tests.django.support import output_of
from tests.support.ports import HOST, free_port
from tests.support.processes import python
from tests.support.waiting import TIMEOUT, wait_until


@pytest.mark.parametrize("broker", ["embedded", "activemq"])
def test_an_order_under_gunicorn_earns_its_points_in_a_worker(site, broker, request, tmp_path):
    env = {"SPRING_ACTIVEMQ_BROKERURL": request.getfixturevalue("activemq").url} if broker == "activemq" else {}
    site.add("website/settings.py", "import sys; sys.modules['sqlalchemy'] = None")
    site.run("migrate")
    address = f"{HOST}:{free_port()}"
    gunicorn = ["-m", "gunicorn", "--pythonpath", site.folder, "--preload", "-w2", f"-b{address}", "website.wsgi"]
    options = ["--workers", "2"] if broker == "embedded" else []
    with (
        python(*gunicorn, env=env, cwd=tmp_path) as web,
        site.start("jms", "run", *options, env=env, cwd=tmp_path) as worker,
        httpx.Client(base_url=f"http://{address}", timeout=TIMEOUT, trust_env=False) as client,
    ):
        web.expect("Listening at")
        for cents in (2500, 700, -1):
            client.post("/orders", data={"customer": "ann", "cents": cents})

        wait_until(lambda: client.get("/points/ann").json() == {"points": 32})
        worker.expect("let_old_points_lapse")
        assert worker.terminate() == 0, worker.output

    assert "Traceback" not in web.output + worker.output
    assert (site.folder / "jms-data").exists() is (broker == "embedded")


def test_the_setting_ranks_between_the_file_and_the_environment(site, tmp_path):
    site.add("application.yaml", "spring.jms: {client-id: file, template: {priority: 1, default-destination: file}}")
    values = {"client_id": None, "template": {"priority": 2, "default-destination": "dict"}}
    site.add("website/settings.py", f"JMS = {{'spring.jms': {values}}}")

    env = {"SPRING_JMS_TEMPLATE_PRIORITY": "3"}
    printed = site.run("jms", "config", "--settings", "website.settings", env=env, cwd=tmp_path)

    assert re.search(r"client-id\tfile\t.*application.yaml", printed)
    assert "default-destination\tdict\tsettings.JMS" in printed
    assert "template.priority\t3\t" in printed


def test_the_command_runs_with_reload_and_relays_each_database_that_has_the_table(site):
    site.add(
        "website/settings.py",
        """
        for alias in ("archive", "legacy"):
            DATABASES[alias] = {**DATABASES["default"], "NAME": BASE_DIR / f"{alias}.sqlite3"}
        """,
    )
    site.add("shop/listeners.py", "from django.conf import settings  # as a module of signal receivers would")
    site.add("loyalty/listeners.py", "@jms_listener('news')\ndef show(text: str): print('got', text)")
    script = """
from django.core.management import call_command
from django.db import transaction
from jmsframework.django import outbox

call_command("migrate", "jmsframework", database="archive")
with transaction.atomic(using="archive"):
    outbox.send("news", "from the archive", using="archive")
"""
    site.run("shell", "-c", script)

    with site.start("jms", "run", "--reload") as worker:
        for expected in ("got from the archive", "migrate --database default"):
            if expected not in worker.output:
                worker.expect(expected)  # which shows the output if it fails

    assert "'legacy' has no outbox table" in worker.output


def test_plain_jms_run_sets_django_up_or_says_how(site):
    command = ("-m", "jmsframework", "run", "loyalty.listeners")
    with (
        python(*command, cwd=site.folder) as without,
        python(*command, cwd=site.folder, env={"DJANGO_SETTINGS_MODULE": "website.settings"}) as worker,
    ):
        worker.expect("Started 2 listener")
        assert "manage.py jms" in output_of(without, status=1)
