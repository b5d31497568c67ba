"""Django's connections around each call, in a process that has not installed the app."""

from tests.django.support import database, output_of
from tests.support.processes import python_script

PROGRAM = """
    import ast, asyncio, threading
    from queue import Queue

    import django, psycopg
    from asgiref.sync import sync_to_async
    from django.conf import settings
    from django.db import connection, transaction

    from jmsframework import JmsApplication, Retry, Settings, jms_listener, scheduled
    from tests.support.waiting import TIMEOUT, wait_until

    entry, name = ast.literal_eval(sys.argv[1]), sys.argv[2]
    entry["OPTIONS"]["application_name"] = name
    settings.configure(DATABASES={"default": entry}, DEBUG=True)
    django.setup()
    admin = psycopg.connect(host=entry["HOST"], port=entry["PORT"], user=entry["USER"], autocommit=True)
    seen, once, together, is_stuck = Queue(), Retry(max_redeliveries=0), threading.Barrier(3), threading.Event()

    def ask(column="pid"):
        return admin.execute(f"SELECT {column} FROM pg_stat_activity WHERE application_name = %s", [name]).fetchall()

    def query(action=""):
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid()")
            [pid] = cursor.fetchone()
        assert len(connection.queries) == 1
        if action == "meet":
            together.wait(TIMEOUT)
        elif action == "leave open":
            transaction.atomic().__enter__()
        seen.put(pid)
        if action == "stick":
            is_stuck.wait(TIMEOUT * 2)

    @jms_listener("plain", retry=once)
    def plain(action: str):
        query(action)

    @jms_listener("async", retry=once, concurrency=3)
    async def awaited(action: str):
        await sync_to_async(query)(action)

    @jms_listener("hasty", retry=once, timeout=1.5)
    async def hasty(action: str):
        await sync_to_async(query)(action)

    @scheduled(every="1000h")
    def job():
        query()

    def pid_of(source, action=""):
        app.jobs["job"].fire() if source == "job" else app.template.send(source, action)
        return seen.get(timeout=TIMEOUT)

    values = {"spring.activemq.broker-url": "vm://db?broker.persistent=false", "spring.application.name": name}
    app = JmsApplication(plain, awaited, hasty, job, settings=Settings.of(values))
"""


def run(postgres, name, steps, **options):
    output_of(python_script(PROGRAM + steps, repr(database(postgres.url, **options)), name))


def test_lasting_connections_are_reused_replaced_when_they_die_and_closed_at_the_stop(postgres, name):
    steps = """
    with app:
        for source in ("plain", "async", "job"):
            first = pid_of(source)
            wait_until(lambda: all(each.is_idle for each in app.listeners.values()))
            assert pid_of(source) == first
            wait_until(lambda: all(each.is_idle for each in app.listeners.values()))
            ask("pg_terminate_backend(pid)")  # as a restart does
            wait_until(lambda: not ask())
            assert pid_of(source) != first

        assert pid_of("plain", "leave open") != pid_of("plain")
        app.template.send_all("async", ["meet"] * 3)
        assert len({seen.get(timeout=TIMEOUT) for _ in range(3)}) == 3

        stuck = pid_of("hasty", "stick")
        assert pid_of("hasty") != stuck
        is_stuck.set()
    wait_until(lambda: not ask())
    """
    run(postgres, name, steps, CONN_MAX_AGE=None)


def test_by_default_no_connection_outlasts_its_message(postgres, name):
    steps = """
    with app:
        for source in ("plain", "async", "job"):
            pid_of(source)
            wait_until(lambda: not ask())
    """
    run(postgres, name, steps)
