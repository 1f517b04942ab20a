"""Vectors, seeded hypothesis strategies and plain-Python oracles for the planner's tests."""

import json
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import workbench as wb

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
knobs = st.sampled_from([0, 1]) | st.floats(0, 1)


def vectors(name):
    """Each case's (params, input, expected)."""
    cases = json.loads((Path(__file__).parents[1] / f"vectors/{name}.json").read_text())["cases"]
    assert cases
    return [(case["params"], case["input"], case["expected"]) for case in cases]


def pairs(lengths, unit="frames"):
    return wb.Corpus.from_lengths(*np.array(lengths, int).reshape(-1, 2).T, unit=unit)


def lists(batches):
    return [batch.tolist() for batch in batches]


@st.composite
def corpora(draw, most=400, longest=300):
    """Lengths as hypothesis likes them, or larger draws of the shapes that corpora have."""
    if draw(st.booleans()):
        length = st.integers(0, longest)
        lengths = np.array(draw(st.lists(st.tuples(length, length), max_size=min(most, 30))), int)
    else:
        rng, size = (
            np.random.default_rng(draw(st.integers(0, 999))),
            (draw(st.integers(1, most)), 2),
        )
        lengths = draw(
            st.sampled_from(
                [
                    rng.integers(1, longest + 1, size),
                    rng.lognormal(np.log(longest / 15), 1, size).astype(int).clip(0, longest),
                    rng.choice([3, longest], size),
                    np.full(size, longest // 3),
                ]
            )
        )
    inputs, targets = lengths.reshape(-1, 2).T
    unit = draw(st.sampled_from(["frames", "tokens"]))
    return wb.Corpus.from_lengths(inputs, targets if draw(st.booleans()) else None, unit=unit)


def attention(n, t, u):
    return n * t * t


def transducer(n, t, u):
    return n * t * (u + 1)


def longer_side(n, t, u):
    """Takes numbers only, not arrays."""
    return n * max(t, u)


@st.composite
def balanced(draw, corpus):
    """Any mix of caps and roundings under which each item fits alone, often only just."""
    round_to = draw(st.sampled_from([(1, 1, 1), (1, 1, 1), (1, 8, 4), (4, 1, 1), (3, 16, 2)]))
    n, t, u = shape_of(corpus, range(len(corpus)), round_to)
    n = round_to[0]

    def cap(least):
        return draw(st.integers(max(1, least), 12 * max(1, least)))

    caps = {"budget": cap(n * t)}
    if corpus.target_lengths is not None and draw(st.booleans()):
        caps["target_budget"] = cap(n * u)
    if draw(st.booleans()):
        caps["max_items"] = cap(n)
    if cost := draw(st.sampled_from([None, None, attention, transducer, longer_side])):
        caps |= {"cost": cost, "max_cost": cap(cost(n, t, u))}
        if draw(st.booleans()):
            del caps["budget"]
    return wb.Balanced(
        **caps,
        randomness=draw(knobs),
        target_weight=draw(knobs),
        round_to=round_to,
        max_shapes=draw(st.sampled_from([None, None, None, 1, 3])),
    )


def shape_of(corpus, batch, round_to=(1, 1, 1)):
    """The least (n, T, U) that holds these items, with the marks of text."""
    mark, batch = int(corpus.unit == "tokens"), list(batch)
    shape = [len(batch)] + [
        0 if side is None else int(side[batch].max(initial=0)) + mark
        for side in (corpus.input_lengths, corpus.target_lengths)
    ]
    return tuple(-(-size // step) * step for size, step in zip(shape, round_to, strict=True))


def broken_caps(strategy, n, t, u):
    sizes = {"budget": n * t, "target_budget": n * u, "max_items": n}
    if strategy.max_cost is not None:
        sizes["max_cost"] = strategy.cost(n, t, u)
    return [name for name, size in sizes.items() if size > (getattr(strategy, name) or np.inf)]
