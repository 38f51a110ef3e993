"""Telling a seeded generator from an unseeded one."""

import pickle
import random

import numpy as np
import pytest

from jupyter_gpu_lab.state.libraries import mersenne, numpy_random
from jupyter_gpu_lab.state.settings import seed_calls
from jupyter_gpu_lab.state.settings.seeding import GeneratorObjects


@pytest.mark.parametrize("seed", [0, 2**70, -5, 1.5, "some text", b"bytes"])
@pytest.mark.parametrize("draws", [0, 1, 5000])
def test_pythons_seed_shows_in_its_state(seed, draws):
    generator = random.Random(seed)
    generator.randbytes(4 * draws)
    assert mersenne.was_seeded(generator.getstate()[1][:-1]) is True


def test_the_systems_entropy_does_not():
    generator = random.Random()
    assert mersenne.was_seeded(generator.getstate()[1][:-1]) is False
    generator.random()
    assert mersenne.was_seeded(generator.getstate()[1][:-1]) is None


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "Philox", "SFC64"])
def test_a_restart_follows_from_the_label_and_leaves_it_unseeded(bits):
    unseeded, seeded = (np.random.Generator(getattr(np.random, bits)(seed)) for seed in (None, 3))
    draws = []
    for label in "aab":
        both = pickle.loads(pickle.dumps([unseeded, seeded]))
        GeneratorObjects(both).restart_unseeded(label)
        assert GeneratorObjects(both).unseeded() == both[:1]
        draws.append((both[0].random(), both[0].spawn(1)[0].random(), both[1].random()))
    assert draws[0] == draws[1]
    assert [a == b for a, b in zip(*draws[1:], strict=True)] == [False, False, True]


def test_the_state_that_numpy_1_pickles_is_given_its_origin():
    sent, arrived = np.random.RandomState(3), np.random.RandomState()
    numpy_random._set_state(arrived, (sent.__getstate__(), None))
    assert not GeneratorObjects([arrived]).unseeded()
    assert arrived.rand() == sent.rand()


@pytest.mark.parametrize(
    ("cell", "calls"),
    [
        ("random.seed(1); np.random.seed( None )", {"random": True, "numpy.random": False}),
        ("L.seed_everything(SEED)\nrandom.seed()", {"random": False, "numpy.random": True}),
        ("a, b = Random(), random.Random(2)", {"Random()": True, "Random(seed)": True}),
        ("def set_seed(n): pass  # random.seed(0)\ntorch.manual_seed(0)", {}),
    ],
)
def test_what_a_cell_shows(cell, calls):
    assert seed_calls._seeds_in(cell).calls == calls
