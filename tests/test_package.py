"""The package as a user gets it: its wheel, its public names and its types."""

import subprocess
import sys
import zipfile

import jmsframework
from tests.support.processes import PROJECT_ROOT, python_script
from tests.test_docs import EXAMPLE

USERS_FILE = """
from typing import assert_type

from pydantic import BaseModel

from jmsframework import AsyncJmsTemplate, JmsTemplate, Message, jms_listener


class Order(BaseModel):
    id: int


@jms_listener("orders", concurrency="3-10")
def bill(order: Order) -> int:
    return order.id


async def use(jms: JmsTemplate, async_jms: AsyncJmsTemplate) -> None:
    assert_type(bill(Order(id=1)), int)
    bill("not an order")  # type: ignore[arg-type]
    jms.send("orders", Order(id=1), priorty=3)  # type: ignore[call-arg]
    assert_type(jms.receive_and_convert("orders", Order), Order | None)
    assert_type(jms.receive_and_convert("orders", list[Order]), list[Order] | None)
    assert_type(jms.receive("orders"), Message | None)
    assert_type(jms.send_and_receive("orders", "x", Order, timeout=1), Order)
    assert_type(await async_jms.receive_and_convert("orders", Order), Order | None)
"""


def run(*arguments, cwd, **options):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_holds_the_package_alone_and_runs_the_readmes_first_example(tmp_path):
    run("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, cwd=PROJECT_ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        wheel.extractall(tmp_path / "app")
    example = EXAMPLE.search((PROJECT_ROOT / "README.md").read_text())

    # The working directory comes first on the path, so this imports the wheel's copy.
    printed = run("-c", f"{example['code']}\nimport jmsframework; print(jmsframework.__file__)", cwd=tmp_path / "app")

    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"jmsframework"}
    assert {"jmsframework/py.typed", "jmsframework/cli/new_project/.gitignore.template"} <= set(names)
    assert printed == f"{example['output']}{tmp_path / 'app/jmsframework/__init__.py'}\n"


def test_a_users_file_keeps_its_types_under_strict_mypy(tmp_path):
    (tmp_path / "shop.py").write_text(USERS_FILE)

    report = run("-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "shop.py", cwd=PROJECT_ROOT)

    assert "no issues found" in report


def test_every_public_name_can_be_imported_and_every_error_is_a_jms_error():
    public = [getattr(jmsframework, name) for name in jmsframework.__all__]
    errors = [each for each in public if isinstance(each, type) and issubclass(each, BaseException)]

    assert len(errors) > 10
    # RetryAfter is no error of ours, and an `except JmsError` in a handler must not catch it.
    assert [error for error in errors if not issubclass(error, jmsframework.JmsError)] == [jmsframework.RetryAfter]


def test_a_plain_program_loads_no_library_that_it_does_not_use(tmp_path):
    program = """
        import sys
        from jmsframework import JmsApplication, jms_listener

        with JmsApplication(jms_listener("q")(lambda text: text)) as app:
            app.template.send_and_receive("q", "x")
        libraries = {"dependency_injector", "javaobj", "lark", "rich", "sqlalchemy", "starlette"}
        print(sorted({*libraries, "jmsframework.wire.stomp"} & set(sys.modules)))
    """
    with python_script(program, cwd=tmp_path) as process:
        assert process.read_line() == "[]"
