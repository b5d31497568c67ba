"""One run on one broker: traffic, faults, and the reckoning."""

import itertools
import random
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import fromstring

from jmsframework import JmsTemplate
from tests.soak import troubles
from tests.soak.actor import Actor
from tests.soak.job import CONCURRENCY, Job
from tests.soak.journal import Ledger
from tests.soak.roles import QUEUES, SLOW
from tests.soak.troubler import Troubler
from tests.sql import crash_run
from tests.support.activemq import MIB, ActiveMQ
from tests.support.dead_letters import DEAD_LETTER_QUEUE
from tests.support.embedded import EmbeddedProcess
from tests.support.proxy import Proxy
from tests.support.running_broker import RunningBroker
from tests.support.waiting import wait_until

BROKERS = ("embedded-tcp", "activemq-tcp", "embedded-stomp", "activemq-stomp")
# The allocator keeps some of what a burst made it take.
MEMORY_SLACK = 8 * MIB
_INACTIVITY_SECONDS = 1.5
_CAUSE = "dlqDeliveryFailureCause"
_SHARES = {"producer": 0.45, "feeder": 0.2, "publisher": 0.3, "witness": 0.05}
#: A round has each kind of fault once: first the kills and broken links, and last those that take many seconds.
BREAKAGES, QUICK_FAULTS, ONE_ROUND = 10, 30, 32


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The run goes on until both counts are reached. `seconds` sets the pace of messages and faults."""

    seed: int = 1
    messages: int = 100_000
    faults: int = 4 * ONE_ROUND
    seconds: float = 100
    careless: bool = False
    #: How long the end waits without progress, before what is missing counts as lost or stuck.
    patience: float = 30


@dataclass(frozen=True)
class Footprint:
    threads: int
    sockets: int
    memory: int

    def __str__(self):
        return f"{self.threads} threads, {self.sockets} sockets, {self.memory / MIB:.1f} MiB"


@dataclass(frozen=True, kw_only=True)
class Report:
    faults: int
    confirmed: int
    handled: int
    repeated: int
    killers_stopped: int
    #: The keys of the messages that each of these befell.
    lost: set
    stuck: set
    doubled: set
    healthy_dead_letters: set
    arrived_though_refused: set
    internal_errors: list
    #: What the troubles in the payer led to, in words.
    findings: list
    before: Footprint
    after: Footprint
    repeated_by_one_kill: int

    @property
    def failures(self):
        wrongs = {
            "lost": self.lost,
            "stuck": self.stuck,
            "doubled by the relay": self.doubled,
            "healthy messages dead-lettered": self.healthy_dead_letters,
            "handled though the send was refused": self.arrived_though_refused,
            "internal errors": self.internal_errors,
        }
        failures = [f"{len(found)} {what}, such as {sorted(found)[:5]}" for what, found in wrongs.items() if found]
        failures += self.findings
        before, after = self.before, self.after
        if (
            after.threads > before.threads
            or after.sockets > before.sockets
            or after.memory > before.memory + MEMORY_SLACK
        ):
            failures.append(f"the long-lived client grew from {before} to {after}")
        if self.repeated_by_one_kill > 2 * CONCURRENCY:
            failures.append(f"one kill of {CONCURRENCY} workers repeated {self.repeated_by_one_kill} messages")
        return failures

    def __str__(self):
        return (
            f"  faults {self.faults}, confirmed {self.confirmed}, handled {self.handled}, lost {len(self.lost)}, "
            f"repeated {self.repeated}, stuck {len(self.stuck)}, doubled by the relay {len(self.doubled)}\n"
            f"  dead letters: {len(self.healthy_dead_letters)} healthy, "
            f"{self.killers_stopped} that killed their process\n"
            f"  long-lived client: {self.before} at first; {self.after} at the end\n"
            f"  one kill -9 of {CONCURRENCY} busy workers repeated {self.repeated_by_one_kill} messages"
        )


def run(broker_id, plan):
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="soak-"))
        broker, url = stack.enter_context(_broker(broker_id))
        # The payer has a proxy of its own, so that only a trouble can make its healthy listener repeat work.
        proxy, payers_proxy = stack.enter_context(Proxy(url)), stack.enter_context(Proxy(url))
        job = Job(
            url=f"{proxy.url}?wireFormat.maxInactivityDuration={_INACTIVITY_SECONDS * 1000:.0f}&maxReconnectDelay=500",
            directory=directory,
            name="",
            careless=plan.careless,
        )
        rate = plan.messages / plan.seconds

        def start(role, **changes):
            return stack.enter_context(Actor(role, replace(job, rate=rate * _SHARES.get(role, 0), **changes)))

        witness = start("witness")
        senders = [start(role) for role in ("producer", "feeder", "publisher")]
        payer = start("payer", url=f"{payers_proxy.url}?wireFormat.maxFrameSize={troubles.FRAME_BYTES}")
        receivers = [start("relay"), start("consumer"), start("consumer"), payer, start("puller")]
        actors = [witness, *senders, *receivers]
        before = _footprint(witness)
        for actor in actors:
            actor.wait_until_ready()

        ledger, template = Ledger(directory), stack.enter_context(JmsTemplate.from_url(url))
        troubler = Troubler(payer, payers_proxy, template, ledger, directory, plan.patience)
        _strike(plan, broker, proxy, troubler, senders, receivers)
        wait_until(
            lambda: len(ledger.catch_up().confirmed) >= plan.messages,
            3 * plan.seconds + 30,
            what=f"{plan.messages} confirmed messages",
            interval=0.1,
        )
        for sender in senders:
            _wait_for_a_message_from(sender, ledger)
            sender.stop()
        witness.process.write_line("stop sending")
        after = _footprint(witness)

        stuck = _wait_for_the_rest(template, ledger, plan.patience)
        for actor in (witness, *receivers):
            actor.stop()
        causes = {_key(each): each.properties.get(_CAUSE) for each in template.browse(DEAD_LETTER_QUEUE)}
        dead = set(causes)
        ledger.catch_up()
        logs = itertools.chain(*(actor.lines for actor in actors))
        return Report(
            faults=plan.faults,
            confirmed=len(ledger.confirmed),
            handled=len(ledger.handled),
            repeated=ledger.repeated,
            killers_stopped=len(dead & troubler.killers),
            lost=ledger.outstanding - stuck - dead,
            stuck=stuck,
            doubled=ledger.doubled,
            healthy_dead_letters={f"{key} ({causes[key]})" for key in dead - troubler.killers},
            arrived_though_refused=ledger.refused & ledger.handled.keys(),
            internal_errors=[line for line in logs if "Internal error" in line or "Exception in callback" in line],
            findings=troubler.findings,
            before=before,
            after=after,
            repeated_by_one_kill=_kill_busy_handlers(template, replace(job, url=url)),
        )


def run_outbox(broker_id, *, seconds, seed):
    """Kills around the transactional outbox and inbox, on SQLite."""
    with tempfile.TemporaryDirectory(prefix="soak-") as directory, _broker(broker_id) as (_, url):
        return crash_run.run(f"sqlite:///{directory}/shop.db", url, seconds=seconds, seed=seed)


@contextmanager
def _broker(broker_id):
    if isinstance(broker_id, RunningBroker):
        yield broker_id, broker_id.url or broker_id.stomp_url
        return
    with ActiveMQ(amend=_add_small_store) if broker_id.startswith("activemq") else EmbeddedProcess() as broker:
        yield broker, broker.stomp_url if broker_id.endswith("stomp") else broker.url


def _add_small_store(broker):
    """One queue gets a store of its own, which a trouble can fill while the other traffic goes on."""
    adapter = broker.find("persistenceAdapter")
    usual = adapter.find("kahaDB")
    stores = f"""<mKahaDB directory="{usual.get("directory")}"><filteredPersistenceAdapters>
      <filteredKahaDB queue="{troubles.SMALL_STORE}">
        <persistenceAdapter>
          <kahaDB journalMaxFileLength="256kb" cleanupInterval="100" checkpointInterval="100"/>
        </persistenceAdapter>
        <usage><storeUsage limit="{troubles.SMALL_STORE_BYTES}"/></usage>
      </filteredKahaDB>
      <filteredKahaDB><persistenceAdapter><kahaDB journalMaxFileLength="4mb"/></persistenceAdapter></filteredKahaDB>
    </filteredPersistenceAdapters></mKahaDB>"""
    adapter[:] = [fromstring(stores)]


def _strike(plan, broker, proxy, troubler, senders, receivers):
    """Every kind of fault once, in a seeded order, and then again until there were enough."""
    chance = random.Random(plan.seed)

    def stall():
        proxy.stall()
        time.sleep(chance.uniform(0.1, 1.5) * _INACTIVITY_SECONDS)
        proxy.resume()

    def swallow():
        proxy.swallow()
        time.sleep(_INACTIVITY_SECONDS / 2)

    relay, *consumers, payer, _ = receivers
    is_stomp = proxy.url.startswith("stomp")
    breakages = [
        broker.restart,
        relay.restart,
        lambda: chance.choice(consumers).restart(),
        lambda: chance.choice(senders).restart(),
        troubler.kill_puller,
        proxy.cut,
        proxy.reset,
        lambda: proxy.cut_on_commit(deliver=chance.random() < 0.5).wait(5),
        stall,
        swallow,
    ]
    others = [
        payer.restart,
        lambda: chance.choice(receivers).deploy(),
        troubler.outage,
        troubler.hang,
        troubler.full_queue,
        troubler.refused_login,
        troubler.large_messages,
        *(partial(troubler.trouble, each) for each in troubles.SELF_CONTAINED),
        # A kill stands in for what a broker cannot do. STOMP counts no deliveries, so it never stops a killer.
        payer.restart if is_stomp else troubler.killer,
        payer.restart
        if is_stomp or isinstance(broker, RunningBroker)
        else partial(troubler.trouble, troubles.refused_send),
        troubler.full_store if isinstance(broker, ActiveMQ) else payer.restart,
    ]
    lengthy = [troubler.stuck_at_deploy, partial(troubler.trouble, troubles.slow_subscriber)]
    groups = [breakages, others, lengthy]
    assert list(itertools.accumulate(map(len, groups))) == [BREAKAGES, QUICK_FAULTS, ONE_ROUND]
    rounds = (kind for kinds in itertools.cycle(groups) for kind in chance.sample(kinds, len(kinds)))
    for fault in itertools.islice(rounds, plan.faults):
        time.sleep(chance.uniform(0, 2) * plan.seconds / plan.faults)
        fault()


def _wait_for_a_message_from(sender, ledger):
    """One that was slow to start may find that the others have reached the count without it."""
    wait_until(
        lambda: any(key.startswith(sender.role) for key in ledger.catch_up().confirmed),
        what=f"a confirmed message from the {sender.role}",
    )


def _wait_for_the_rest(template, ledger, patience):
    """Gives what stays on the queues although their consumers run."""
    progress, deadline = None, 0
    while True:
        if progress != (progress := ledger.catch_up().handled.total()):
            deadline = time.monotonic() + patience
        is_overdue = time.monotonic() > deadline
        if is_overdue or not ledger.outstanding:
            waiting = _keys_on(template, *QUEUES)
            if is_overdue or not waiting:
                return waiting
        time.sleep(0.1)


def _kill_busy_handlers(template, job):
    """How many messages are handled twice after one `kill -9`, with no other fault."""
    directory = Path(job.directory) / SLOW
    directory.mkdir()
    ledger, count = Ledger(directory), 12 * CONCURRENCY
    template.send_all(SLOW, [str(number) for number in range(count)])
    with Actor("slow_consumer", replace(job, directory=str(directory))) as actor:
        wait_until(lambda: len(ledger.catch_up().handled) >= count / 2)
        actor.restart()
        # Artemis hides from a browse what a consumer holds.
        wait_until(lambda: len(ledger.catch_up().handled) == count and not _keys_on(template, SLOW), interval=0.1)
    return ledger.catch_up().repeated


def _keys_on(template, *queues):
    return {_key(message) for queue in queues for message in template.browse(queue)}


def _key(message):
    return message.body.split()[0] if isinstance(message.body, str) else message.correlation_id


def _footprint(witness):
    return Footprint(*map(int, witness.process.expect(r"^footprint (\d+) (\d+) (\d+)$", timeout=60).groups()))
