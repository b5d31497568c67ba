"""The fuzz targets' checks, on seeded mutations of valid input."""

import random

import pytest

from tests.fuzz import bodies, java_objects, openwire

EDGE_BYTES = (0, 1, 0x70, 0x71, 0x7F, 0x80, 0xFF)


def mutated(data, rng):
    result = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(result) + 1)
        replaced = rng.choice((0, 1, 1, 1, 4, len(result)))
        result[at : at + replaced] = [rng.choice((*EDGE_BYTES, rng.randrange(256)))]
    return bytes(result)


@pytest.mark.parametrize("target", [openwire, bodies, java_objects], ids=lambda target: target.__name__)
def test_damaged_input_is_read_or_refused_with_our_own_error(target):
    rng = random.Random(1)
    seeds = list(target.seeds())

    for _ in range(2000):
        target.check(mutated(rng.choice(seeds), rng))
