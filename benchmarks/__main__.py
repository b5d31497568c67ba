"""Runs jmsframework and its peers in turns on one ActiveMQ, and prints the comparison."""

import argparse
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks import report
from benchmarks.arena import Arena
from benchmarks.workloads import WORKLOADS

names = [workload.name for workload in WORKLOADS]
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--only", action="append", choices=names, help="a workload to run; may be repeated")
parser.add_argument("--size", action="append", type=int, help="of a message, in bytes; may be repeated")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--warm-up", type=int, default=1, help="rounds that do not count, for the JVMs' sake")
parser.add_argument("--chart", type=Path, help="write an SVG chart here")
arguments = parser.parse_args()

sizes = arguments.size or [1024, 100, 100_000]
chosen = [workload for workload in WORKLOADS if workload.name in (arguments.only or names)]
versions = ", ".join(f"{package} {version(package)}" for package in ("stomp.py", "faststream-stomp", "pydantic"))
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {versions}")

for size in sizes:
    with Arena(size) as arena:
        for workload in chosen:
            for round_number in range(-arguments.warm_up, arguments.rounds):
                print(".", end="", file=sys.stderr, flush=True)
                # Each round starts with another entry, so that none always follows the same one.
                first = round_number % len(workload.entries)
                for entry in workload.entries[first:] + workload.entries[:first]:
                    result = arena.run(workload, entry)
                    if round_number >= 0:
                        entry.runs.setdefault(size, []).append(result)
            print("", "", *report.details(workload, size), sep="\n", flush=True)

if compared := [workload for workload in chosen if workload.has_peer]:
    print("", *report.summary(compared, sizes), sep="\n")
if unmatched := [workload for workload in chosen if not workload.has_peer]:
    print("", *report.unmatched(unmatched, sizes), sep="\n")
if arguments.chart:
    arguments.chart.write_text(report.chart(compared, sizes[0]), encoding="utf-8")
