"""The lengths in other people's batches are found, told, or refused."""

import collections
import itertools
import types

import pytest
import torch
from auditing.scripts import FRAMES, ITEMS, TOKENS, loader_of, real
from torch.nn import functional as F
from torch.utils.data import DataLoader

import workbench as wb

Shares = collections.namedtuple("Shares", "data lengths")
SHAPES = {
    "tuple": lambda x, t, y, u: (x, t, y, u),
    "lengths last": lambda x, t, y, u: [x, y, t, u],
    "target lengths first": lambda x, t, y, u: {"text_lens": u, "text": y, "feats": x, "n": t},
    "masks": lambda x, t, y, u: {
        "input_features": x,
        "attention_mask": real(t, x).long(),
        "labels": y.masked_fill(~real(u, y), -100),
    },
    "masks of padding": lambda x, t, y, u: {
        "src": x,
        "src_mask": ~real(t, x),
        "tgt": y,
        "tgt_mask": ~real(u, y),
    },
    "left padding": lambda x, t, y, u: (x.flip(1), real(t, x).flip(1), y, u),
    "bands first": lambda x, t, y, u: {"mel": x.mT, "mel_len": t, "target": y, "target_len": u},
    "time first": lambda x, t, y, u: (x.transpose(0, 1), t, y.T, u),
    "nested": lambda x, t, y, u: {"net_input": {"x": x, "x_lengths": t}, "target": (y, u)},
    "an object": lambda x, t, y, u: types.SimpleNamespace(x=x.numpy(), xs=t.tolist(), y=y, ys=u),
    "shares": lambda x, t, y, u: {"sig": Shares(x, t / t.max()), "tokens": Shares(y, u / u.max())},
    "rounded": lambda x, t, y, u: {
        "feats": F.pad(x, (0, 0, 0, -x.shape[1] % 32)),
        "feat_lens": t,
        "labels": (y, u),
    },
}


def pairs(corpus):
    return sorted(zip(corpus.input_lengths, corpus.target_lengths, strict=True))


@pytest.mark.parametrize("name", SHAPES)
def test_each_usual_kind_of_batch_gives_its_lengths(name):
    loader = loader_of(SHAPES[name])
    corpus = wb.lengths_of(loader)
    assert corpus.input_lengths.tolist() == FRAMES.tolist()
    assert corpus.target_lengths.tolist() == TOKENS.tolist()
    for source in (loader, iter(loader)):
        audit = wb.audit(source)
        assert pairs(audit.corpus) == pairs(corpus)
        assert audit.notes[0].startswith("Input lengths are from batch")


def test_a_batch_without_lengths_has_those_of_its_items_alone_or_is_refused():
    classes = torch.arange(8)
    loader = loader_of(lambda x, t, y, u: (x, classes[: len(x)] + 1))
    assert wb.lengths_of(loader).input_lengths.tolist() == FRAMES.tolist()
    assert "for each item alone" in wb.audit(loader).notes[0]
    with pytest.raises(wb.WorkbenchError, match=r"how much of batch\[0\] is padding.*lengths="):
        wb.audit(list(loader))


def test_lengths_after_subsampling_are_not_taken_for_the_input_s():
    loader = loader_of(lambda x, t, y, u: {"inputs": x, "input_lengths": t // 4})
    assert wb.lengths_of(loader).input_lengths.tolist() == FRAMES.tolist()


def test_the_lengths_of_the_text_are_not_taken_for_those_of_the_audio():
    batches = list(loader_of(lambda x, t, y, u: {"audio": x, "text": y, "text_lens": u}))
    with pytest.raises(wb.WorkbenchError, match=r"how much of batch\['audio'\]"):
        wb.audit(batches)


def test_two_inputs_are_ambiguous_until_one_is_chosen():
    loader = loader_of(lambda x, t, y, u: {"a": x, "b": x[:, ::2], "t": t, "half": (t + 1) // 2})
    with pytest.raises(wb.WorkbenchError, match=r"both batch\['a'\] and batch\['b'\]"):
        wb.audit(loader)
    audit = wb.audit(loader, lengths="half")
    assert sorted(audit.corpus.input_lengths) == sorted((FRAMES + 1) // 2)
    assert "lengths='half'" in audit.code


def test_a_function_tells_the_lengths_of_any_batch():
    def sizes(batch):
        return [len(x) for x, _ in batch], [len(y) for _, y in batch]

    audit = wb.audit(DataLoader(ITEMS, 8, collate_fn=list), lengths=sizes)
    assert pairs(audit.corpus) == sorted(zip(FRAMES, TOKENS, strict=True))
    assert "lengths=sizes" in audit.code


@pytest.mark.parametrize(
    ("lengths", "message"),
    [("nothing", "fails on a batch with TypeError"), (lambda b: b[1] / 7, "a whole number")],
)
def test_wrong_lengths_are_explained(lengths, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.audit(loader_of(), lengths=lengths)


def test_samples_count_as_frames_and_tokens_get_nothing_added():
    waves = loader_of(lambda x, t, y, u: (x[..., 0].repeat_interleave(160, 1), 160 * t))
    assert wb.lengths_of(waves).input_lengths.tolist() == FRAMES.tolist()
    text = loader_of(lambda x, t, y, u: {"input_ids": y, "attention_mask": real(u, y), "labels": y})
    corpus = wb.lengths_of(text)
    assert (corpus.unit, corpus.target_lengths) == ("tokens", None)
    assert wb.plan(corpus, wb.FixedSize(240)).shapes[0, 1] == TOKENS.max()


def test_our_own_loader_has_little_padding(speech):
    audit = wb.audit(wb.Loader(wb.read(speech), wb.Balanced(200, randomness=0, target_weight=0)))
    assert len(audit.corpus) == 40 and not audit.is_worthwhile


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((), "gave no batch"),
        ("data/train", "expected a DataLoader"),
        (None, "expected a DataLoader"),
        (itertools.repeat("text"), "none a tensor"),
    ],
)
def test_what_is_no_loader_is_refused(given, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.audit(given)
