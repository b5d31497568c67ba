"""Kills writers, relays and consumers at random moments, then checks that each event took effect exactly once."""

import logging
import os
import random
import signal
import sys
import time
import traceback
import uuid
from collections import Counter
from dataclasses import dataclass

from sqlalchemy import Column, MetaData, String, Table, create_engine, func, select

from jmsframework import JmsApplication, JmsTemplate, Message, Settings, jms_listener
from jmsframework.sql import Inbox, Outbox
from tests.support.processes import python

_DRAIN_SECONDS = 60


@dataclass(frozen=True)
class Counts:
    committed: int
    rolled_back: int
    effects: int
    #: Deliveries that the inbox turned away.
    repeats: int
    kills: int
    lost: int
    doubled: int
    phantom: int

    @property
    def ok(self):
        return self.committed > 0 and self.kills > 0 and not (self.lost or self.doubled or self.phantom)


def run(database_url, broker_url, *, seconds, seed, module=__name__):
    """The broker must be one that other processes can reach, so not `vm://`. `module` runs the victims."""
    shop = Shop(database_url, broker_url, f"crash{uuid.uuid4().hex[:12]}")
    if shop.engine.dialect.name == "sqlite":
        with shop.engine.connect() as db:
            db.exec_driver_sql("PRAGMA journal_mode=WAL")
    shop.log.create(shop.engine)
    try:
        with python("-m", module, database_url, broker_url, shop.name, seconds, seed) as killer:
            kills = int(killer.expect(r"^(\d+) kills$", seconds + 90)[1])
            shop.wait_until_drained()
        committed, effects = shop.read("committed"), shop.read("effect")
        return Counts(
            committed=len(committed),
            rolled_back=len(shop.read("rolled back")),
            effects=effects.total(),
            repeats=shop.read("repeat").total(),
            kills=kills,
            lost=len(committed.keys() - effects.keys()),
            doubled=sum(times > 1 for times in effects.values()),
            phantom=len(effects.keys() - committed.keys()),
        )
    finally:
        shop.log.drop(shop.engine)
        shop.engine.dispose()


class Shop:
    def __init__(self, database_url, broker_url, name):
        self.name = name
        # SQLite's lock is not fair, and a writer that waited for it in vain would end by itself.
        patience = {"timeout": _DRAIN_SECONDS} if database_url.startswith("sqlite") else {}
        self.engine = create_engine(database_url, connect_args=patience)
        self.settings = Settings.of({"spring.activemq.broker-url": broker_url})
        # It has no unique key, which would hide a doubled effect.
        self.log = Table(
            name, MetaData(), Column("what", String(20)), Column("event", String(32)), mysql_engine="InnoDB"
        )

    def write(self, chance):
        outbox = Outbox(self.engine, template=JmsTemplate.from_settings(self.settings))
        while True:
            event = uuid.uuid4().hex
            with self.engine.connect() as db:
                self._note(db, "committed", event)
                outbox.send(db, self.name, event)
                time.sleep(chance.uniform(0, 0.002))
                if chance.random() < 0.2:
                    db.rollback()
                    self._note(db, "rolled back", event)
                db.commit()
            time.sleep(0.015)

    def relay(self, _chance):
        outbox = Outbox(self.engine, poll_interval=0.01, takeover_after=0.2)
        JmsApplication(outbox, settings=self.settings).run()

    def consume(self, _chance):
        inbox = Inbox(self.engine)

        @jms_listener(self.name, concurrency=2)
        def credit(event: str, message: Message):
            with self.engine.begin() as db:
                self._note(db, "effect" if inbox.first_time(db, self.name, message) else "repeat", event)
            time.sleep(0.005)  # so that kills fall between the commit and the acknowledgement too

        JmsApplication(credit, settings=self.settings).run()

    def read(self, what):
        with self.engine.connect() as db:
            return Counter(db.scalars(select(self.log.c.event).where(self.log.c.what == what)))

    def wait_until_drained(self):
        """Gives up once no message has been handled for a long time, and leaves the counts to tell."""
        if self.engine.dialect.name == "postgresql":
            with self.engine.begin() as db:  # waits for a commit that a killed writer left on its way
                db.exec_driver_sql(f"LOCK TABLE {self.name} IN SHARE MODE")
        elif self.engine.dialect.name == "mysql":
            with self.engine.begin() as db:
                db.execute(select(func.count()).select_from(self.log).with_for_update(read=True))
        outbox, progress = Outbox(self.engine), None
        with JmsTemplate.from_settings(self.settings) as template:
            while True:
                with self.engine.connect() as db:
                    notes = db.scalar(select(func.count()).select_from(self.log))
                if notes != progress:
                    progress, deadline = notes, time.monotonic() + _DRAIN_SECONDS
                is_quiet = not outbox.pending() and not list(template.browse(self.name))
                if (is_quiet and self.read("committed") <= self.read("effect")) or time.monotonic() > deadline:
                    return
                time.sleep(0.1)

    def _note(self, db, what, event):
        db.execute(self.log.insert(), {"what": what, "event": event})


def keep_killing(kind_of_shop, database_url, broker_url, name, seconds, seed):
    """Forks its victims, which so start in milliseconds rather than after a second of imports."""
    logging.basicConfig(level=logging.WARNING)
    chance, shop = random.Random(seed), kind_of_shop(database_url, broker_url, name)

    def start(role):
        own_chance = random.Random(chance.random())
        if pid := os.fork():
            return pid
        try:
            role(own_chance)
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    def kill(pid):
        os.kill(pid, signal.SIGKILL)
        assert os.WIFSIGNALED(os.waitpid(pid, 0)[1]), "A process had ended by itself."

    roles = [shop.write, shop.relay, shop.consume] * 2
    pids = [start(role) for role in roles]
    while not _has_had_an_effect(shop):
        time.sleep(0.05)
    kills, end = 0, time.monotonic() + float(seconds)
    while not kills or time.monotonic() < end:
        time.sleep(chance.uniform(0, 0.3))
        victim = chance.randrange(len(roles))
        kill(pids[victim])
        pids[victim] = start(roles[victim])
        kills += 1
    for role, pid in zip(roles, pids, strict=True):
        if role == shop.write:
            kill(pid)
    print(kills, "kills")
    sys.stdin.read()


def _has_had_an_effect(shop):
    effects = shop.read("effect")
    shop.engine.dispose()  # no connection may cross a fork
    return bool(effects)


if __name__ == "__main__":
    keep_killing(Shop, *sys.argv[1:])
