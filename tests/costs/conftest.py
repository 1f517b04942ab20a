import itertools

import numpy as np
import pytest

import workbench as wb


class Known:
    """A model whose true costs are known: attention, a lattice, and a fixed part."""

    shapes = np.array(list(itertools.product((1, 6, 40, 300), (50, 400, 3000), (5, 60, 400))))

    @staticmethod
    def seconds(n, t, u):
        return 0.02 + n * t * (1e-5 + 4e-9 * t + 1e-8 * u)

    @staticmethod
    def bytes(n, t, u):
        return 10**8 + n * t * (20_000 + 10 * t + 50 * u)


@pytest.fixture(scope="session")
def known():
    return Known


@pytest.fixture(scope="session")
def cost():
    sides = Known.shapes.T
    return wb.CostModel.fit(Known.shapes, Known.seconds(*sides), Known.bytes(*sides))


@pytest.fixture(scope="session")
def speech():
    corpus = wb.demo.lengths("ami", 3000)
    return corpus.select(corpus.input_lengths <= 3000)
