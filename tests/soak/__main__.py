"""Runs the soak on each broker in turn, and exits with 1 if a guarantee was broken."""

import argparse
import sys
import time
from dataclasses import asdict

from tests.soak import chaos
from tests.support.running_broker import RunningBroker


def main():
    defaults = chaos.Plan()
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--broker", choices=chaos.BROKERS, action="append", help="by default, each of them")
    parser.add_argument("--url", help="a running broker in their place, which holds no messages that matter")
    parser.add_argument("--restart", help="with --url, a command that kills and starts that broker, as one more fault")
    parser.add_argument("--seed", type=int, default=defaults.seed, help="chooses the faults and their times")
    parser.add_argument("--messages", type=int, default=defaults.messages, help="the least to have confirmed")
    parser.add_argument("--faults", type=int, default=defaults.faults)
    parser.add_argument("--seconds", type=float, default=defaults.seconds, help="of traffic, without the outages")
    parser.add_argument(
        "--patience", type=float, default=defaults.patience, help="seconds to wait for the last messages"
    )
    parser.add_argument("--outbox-seconds", type=float, default=15, help="of kills around the outbox; 0 for none")
    parser.add_argument(
        "--careless",
        action="store_true",
        help="acknowledge before the work and relay outside a transaction, which must fail the soak",
    )
    arguments = vars(parser.parse_args())
    brokers = arguments.pop("broker") or chaos.BROKERS
    url, restart = arguments.pop("url"), arguments.pop("restart")
    if url:
        brokers = [RunningBroker([url], restart)]
    outbox_seconds = arguments.pop("outbox_seconds")
    plan = chaos.Plan(**arguments)

    failed = False
    for broker_id in brokers:
        print(f"{broker_id}, seed {plan.seed}", flush=True)
        started = time.monotonic()
        report = chaos.run(broker_id, plan)
        failures = report.failures
        print(report, flush=True)
        if outbox_seconds:
            counts = chaos.run_outbox(broker_id, seconds=outbox_seconds, seed=plan.seed)
            print("  outbox:", ", ".join(f"{name.replace('_', ' ')} {n}" for name, n in asdict(counts).items()))
            failures += [] if counts.ok else ["an event of the outbox did not take effect exactly once"]
        for failure in failures:
            print(f"  FAILED: {failure}")
        print(f"  {'failed' if failures else 'passed'} in {time.monotonic() - started:.0f}s", flush=True)
        failed = failed or bool(failures)
    sys.exit(failed)


if __name__ == "__main__":
    main()
