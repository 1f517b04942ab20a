import numpy as np
import pandas as pd
import pytest

import workbench as wb


@pytest.fixture(scope="session")
def speech():
    """Long-tailed lengths of up to 30 s, with targets."""
    corpus = wb.demo.lengths("ami", 1500)
    return corpus.select(corpus.input_lengths <= 3000)


@pytest.fixture(scope="session")
def text():
    return wb.demo.lengths("multi30k", 1500)


@pytest.fixture(scope="session")
def ami(shared):
    table = pd.read_csv(shared / "lengths" / "ami.tsv", sep="\t").sample(8000, random_state=0)
    return wb.Corpus.from_lengths(table.input_len, table.target_len)


@pytest.fixture(scope="session")
def preview():
    """Each rank's batches under an imported setting, in the toolkit's own order."""

    def ranks(corpus, toolkit, setting, world_size=1):
        strategy = wb.from_toolkit(toolkit, setting, world_size=world_size)
        plan = wb.plan(corpus, strategy, world_size=world_size, shuffle=False)
        return [[batch.tolist() for batch in plan.for_rank(r)] for r in range(world_size)]

    return ranks


@pytest.fixture(scope="session")
def shapes():
    """The columns n, T and U of all ranks' batches, from the corpus's own lengths."""

    def of(corpus, ranks):
        sides = corpus.input_lengths, corpus.target_lengths
        rows = [(len(b), *(side[b].max() for side in sides)) for rank in ranks for b in rank]
        return np.array(rows).T

    return of
