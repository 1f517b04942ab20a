"""Losses, attention and searches against their definitions, on cases small enough to enumerate."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import workbench as wb
from workbench.config.schema import Decoding
from workbench.loading.collators import FeatureCollator, LanguageModelCollator
from workbench.models.layers.attention import Attention
from workbench.models.layers.basic import Dropout, sinusoids
from workbench.models.search import ctc_beam
from workbench.models.transducer import rnnt_loss

SEEDS = range(4)
BARE = {"blocks": 0, "width": 8, "subsampling_filters": []}


def sentences(longest, tokens=(1, 2)):
    return [list(s) for n in range(longest + 1) for s in itertools.product(tokens, repeat=n)]


def sharp(seed, **model):
    """A random model that has opinions."""
    torch.manual_seed(seed)
    built = wb.build_model({"model": model, "tokenizer": {"size": 3}, "features": {"bands": 4}})
    for weight in built.parameters():
        weight.data.normal_(0, 0.8)
    return built.eval().requires_grad_(False)


def fusion_of(seed, arch):
    """The fusion, and what it adds to a whole sentence."""
    if arch is None:
        return None, lambda sentence: 0
    lm = sharp(seed, type="LM", decoder={"arch": arch, "width": 8, "heads": 2, "relative": True})

    def score(sentence):
        return -0.5 * float(
            lm.surprisal(LanguageModelCollator()(np.arange(1), [np.array(sentence, int)]))
        )

    return lm.fusion(0.5), score


def speech(seed, lengths):
    frames = [np.random.default_rng([seed, n]).normal(size=(n, 4)).astype("f") for n in lengths]
    return FeatureCollator()(np.arange(len(lengths)), frames, [[1]] * len(lengths))


def alignments(log_probs, labels, most=math.inf):
    """The log probability of all paths through a lattice with at most `most` labels a frame."""
    paths = []
    for times in itertools.combinations_with_replacement(range(len(log_probs)), len(labels)):
        if all(times.count(t) <= most for t in times):
            emitted = sum(log_probs[t, u, labels[u]] for u, t in enumerate(times))
            blanks = sum(row[sum(at <= t for at in times), 0] for t, row in enumerate(log_probs))
            paths.append(emitted + blanks)
    return torch.stack(paths).logsumexp(0)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rnnt_loss_sums_every_alignment(seed):
    torch.manual_seed(seed)
    logits = torch.randn(3, 4, 4, 5, dtype=torch.float64, requires_grad=True)
    labels, lengths, counts = torch.randint(1, 5, (3, 3)), [4, 1, 3], [3, 2, 0]
    ours = rnnt_loss(logits, torch.tensor(lengths), labels, torch.tensor(counts))
    rows = zip(logits.log_softmax(-1), labels, lengths, counts, strict=True)
    expected = torch.stack([-alignments(x[:t], y[:u]) for x, y, t, u in rows])
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (ours, expected)))


def test_the_rnnt_loss_agrees_with_warprnnt(request):
    threads = torch.get_num_threads()  # numba changes it
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    warp = pytest.importorskip("warprnnt_numba")
    torch.manual_seed(0)
    logits = (3 * torch.randn(3, 12, 8, 11)).requires_grad_()
    given = torch.tensor([12, 9, 4]), torch.randint(1, 11, (3, 7)), torch.tensor([7, 2, 7])
    ours = rnnt_loss(logits, *given)
    theirs = warp.RNNTLossNumba(reduction="none")(logits, *(given[i].int() for i in (1, 0, 2)))
    torch.testing.assert_close(ours, theirs.flatten(), rtol=1e-5, atol=1e-4)
    gradients = (torch.autograd.grad(loss.sum(), logits) for loss in (ours, theirs))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_relative_attention_follows_its_formula():
    torch.manual_seed(0)
    layer, x = Attention(6, 1, relative=True), torch.randn(5, 6)
    u, v = layer.content_bias.data.normal_(), layer.position_bias.data.normal_()
    q, k = layer.query(x), layer.key(x)
    p = layer.position(sinusoids(torch.arange(5)[:, None] - torch.arange(5), 6))
    scores = ((q + u) @ k.T + torch.einsum("id,ijd->ij", q + v, p)) / 6**0.5
    found = layer(x[None], layer.keys_and_values(x[None]), None)[0]
    torch.testing.assert_close(found, layer.output(scores.softmax(-1) @ layer.value(x)))


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    out = Dropout(0.2)(torch.ones(333, 301))
    assert (float((out == 0).float().mean()), float(out.mean())) == pytest.approx(
        (0.2, 1), abs=0.01
    )


@pytest.mark.parametrize("arch", [None, "lstm", "transformer"])
@pytest.mark.parametrize("seed", SEEDS)
def test_ctc_beam_search_finds_the_likeliest_sentence(seed, arch):
    fusion, fused = fusion_of(seed, arch)
    log_probs, lengths = torch.randn(2, 5, 3).log_softmax(-1), [5, 3]

    def score(sentence, x):
        given = torch.tensor([sentence or [1]]), [len(x)], [len(sentence)]
        loss = F.ctc_loss(x[:, None], *given, reduction="sum")
        return -float(loss) + fused(sentence) + 0.7 * len(sentence)

    best = [
        max(sentences(n), key=lambda s: score(s, x[:n]))
        for x, n in zip(log_probs, lengths, strict=True)
    ]
    options = Decoding(beam_size=100, token_bonus=0.7)
    assert ctc_beam(log_probs, torch.tensor(lengths), options, fusion, 0) == best


@pytest.mark.parametrize("arch", [None, "lstm"])
@pytest.mark.parametrize("seed", SEEDS)
def test_transducer_beam_search_finds_the_likeliest_sentence(seed, arch):
    fusion, fused = fusion_of(seed, arch)
    model = sharp(seed, type="Transducer", encoder=BARE, decoder={"width": 8}, joint={"width": 8})

    def best(length):
        one = speech(seed, [length])

        def score(sentence):
            logits, _ = model(one.inputs, one.input_lengths, torch.tensor([sentence]).long())
            return float(alignments(logits[0].log_softmax(-1), sentence, 2)) + fused(sentence)

        return max(sentences(2 * length), key=score)

    options = Decoding(beam_size=300, max_symbols=2)
    assert model.decode(speech(seed, [3, 2]), options, fusion) == [best(3), best(2)]


@pytest.mark.parametrize(("arch", "ctc"), [(None, 0), ("lstm", 0), (None, 0.6), ("lstm", 0.9)])
@pytest.mark.parametrize("seed", SEEDS)
def test_encoder_decoder_beam_search_finds_the_likeliest_sentence(seed, arch, ctc):
    fusion, fused = fusion_of(seed, arch)
    decoder = {"arch": "transformer", "width": 8, "heads": 2}
    model = sharp(seed, type="EncoderDecoder", encoder=BARE, decoder=decoder, ctc_weight=ctc)

    def best(length):
        one = speech(seed, [length])

        def score(sentence):
            logits = model(one.inputs, one.input_lengths, torch.tensor([[model.start, *sentence]]))
            loss = F.cross_entropy(logits[0], torch.tensor([*sentence, model.end]), reduction="sum")
            if ctc:
                heard = model.ctc(model.encode(one.inputs, one.input_lengths)[0]).log_softmax(-1)
                given = torch.tensor([sentence or [1]]), [length], [len(sentence)]
                aligned = F.ctc_loss(heard.transpose(0, 1), *given, reduction="sum")
                loss = (1 - ctc) * loss + ctc * aligned
            total = fused(sentence) - float(loss)
            return total / (len(sentence) + 1)

        return max(sentences(length, (1, 2) if fusion or ctc else (0, 1, 2)), key=score)

    found = model.decode(speech(seed, [3, 2]), Decoding(beam_size=200), fusion)
    assert found == [best(3), best(2)]
