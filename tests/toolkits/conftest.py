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


@pytest.fixture(scope="session")
def small(speech):
    return speech.select(np.arange(300))


@pytest.fixture(scope="session")
def durations(small):
    """True seconds: counting whole 25 ms windows leaves up to that much uncounted."""
    return (small.input_lengths + np.random.default_rng(0).uniform(1.5, 2.5, len(small))) / 100


@pytest.fixture(
    params=[
        (wb.Balanced(5000), (5000, np.inf, np.inf)),
        (wb.Balanced(6000, target_budget=700, max_items=40), (6000, 700, 40)),
        (wb.FixedSize(16), (np.inf, np.inf, 16)),
    ],
    ids=["budget", "all three", "items"],
)
def capped(request):
    """A strategy, and its caps on padded inputs, padded targets and items."""
    return request.param


@pytest.fixture
def files(tmp_path):
    """Write files of these names and texts, and give the first one's path."""

    def write(texts):
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / next(iter(texts))

    return write


@pytest.fixture(params=["samples", "8 kHz", "centred", "durations, centred"])
def clips(request, tmp_path):
    """A corpus of short clips whose frames are not their durations / 10 ms, and those durations."""
    rate = 8000 if request.param == "8 kHz" else 16_000
    samples = np.random.default_rng(1).integers(rate // 5, rate, 600)
    rows = pd.DataFrame({"audio": "a.wav", "num_samples": samples, "sample_rate": rate})
    if "durations" in request.param:
        rows = pd.DataFrame({"audio": "a.wav", "duration": samples / rate})
    path = tmp_path / "clips.csv"
    rows.assign(id=[f"c{k}" for k in range(len(rows))], text="a").to_csv(path, index=False)
    kind = "centred" if "centred" in request.param else "kaldi"
    return wb.read(path).with_filterbank(kind=kind), samples / rate
