"""Django's set-up holds for a whole process, so every test here does it in another."""

import shutil
import textwrap

from sqlalchemy import make_url

from tests.support.processes import PROJECT_ROOT, python


def database(url, **more):
    """An entry of DATABASES for one of SQLAlchemy's URLs."""
    url = make_url(url)
    if url.get_backend_name() == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database, "OPTIONS": {"timeout": 60}, **more}
    engine = "postgresql" if url.get_backend_name() == "postgresql" else "mysql"
    where = {"HOST": url.host, "PORT": url.port, "USER": url.username, "NAME": url.database, "OPTIONS": dict(url.query)}
    return {"ENGINE": f"django.db.backends.{engine}", **where, **more}


class Site:
    """A copy of the example project."""

    def __init__(self, folder):
        self.folder = folder
        unwanted = shutil.ignore_patterns("db.sqlite3*", "jms-data", "__pycache__")
        shutil.copytree(PROJECT_ROOT / "examples/django_shop", folder, ignore=unwanted)

    def add(self, path, text):
        """To the end of a file."""
        with (self.folder / path).open("a") as file:
            file.write(f"\n{textwrap.dedent(text)}\n")

    def start(self, *arguments, **options):
        return python(self.folder / "manage.py", *arguments, **{"cwd": self.folder, **options})

    def run(self, *arguments, status=0, **options):
        return output_of(self.start(*arguments, **options), status)


def output_of(process, status=0):
    with process:
        assert process.wait(timeout=200) == status, process.output
    return process.output
