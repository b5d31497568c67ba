"""Runs one target under atheris. The corpus and any failing input are left in a temporary directory."""

import argparse
import importlib
import tempfile
from pathlib import Path

import atheris

from tests.fuzz import TARGETS


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()

    with atheris.instrument_imports(include=["jmsframework", "javaobj"]):
        target = importlib.import_module(TARGETS[arguments.target])

    # libFuzzer ends the process itself, so nothing could remove this afterwards.
    directory = Path(tempfile.mkdtemp(prefix=f"fuzz-{arguments.target}-"))
    corpus = directory / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(target.seeds()):
        (corpus / str(number)).write_bytes(seed)

    options = [f"-max_total_time={arguments.seconds}", "-timeout=10", "-print_final_stats=1"]
    atheris.Setup([parser.prog, *options, f"-artifact_prefix={directory}/", str(corpus)], target.check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
