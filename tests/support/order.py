"""Which tests each worker runs first.

`--dist worksteal` gives each worker an equal, unbroken share of the list, and an idle worker takes from the end of
another's. So tests at the start of a share run early, and all on one worker.
"""

from fnmatch import fnmatchcase

# A group is a few patterns, each the name of a fixture, or a wildcard for the ids of tests.
GROUPS = (
    # A long test that starts late leaves the other workers idle.
    ("tests/soak/*",),
    ("tests/django/test_stores.py::*", "tests/scheduling/test_replicas.py::*"),
    ("*::test_the_tutorial_*", "*_strict_mypy", "*_a_frozen_broker*", "*::test_heart_beats_*", "*_five_crashes_*"),
    # Each worker that runs one of these starts a JVM or a browser for it.
    ("secured_activemq", "tests/transport/test_tls.py::*", "tests/client/test_connecting.py::*"),
    ("production_activemq",),
    ("java", "browser"),
)


def start_with_groups(items, workers):
    """Move each group to the start of a worker's share."""
    share = len(items) // workers + 1  # rounded up, so that no group begins in the share before
    starts = [[] for _ in range(workers)]
    for number, patterns in enumerate(GROUPS):
        starts[number % workers] += [item for item in items if _matches(item, patterns)]
        items[:] = [item for item in items if not _matches(item, patterns)]
    for number, start in enumerate(starts):
        items[number * share : number * share] = start


def _matches(item, patterns):
    return any(pattern in item.fixturenames or fnmatchcase(item.nodeid, pattern) for pattern in patterns)
