"""One window as a model such as Whisper gets it: its sound, where its clips lie, and its tokens."""

import itertools
import re
from html import escape

import numpy as np

from workbench.corpus.corpus import Corpus
from workbench.features.fbank import HOP, Filterbank
from workbench.loading.packed import IGNORED
from workbench.loading.rows import Example, Row
from workbench.models.pretrained.tokens import SideTokenizer
from workbench.units import SAMPLE_RATE
from workbench.views import html, media
from workbench.views.chart import ACCENT, PADDING, REAL

_SPECIAL = re.compile(r"(<\|[^|]*\|>)")


def window_html(row: Row, example: Example, picked: int) -> str:
    """`picked` is the item to point out."""
    corpus = row.corpus
    window = max(corpus.widths.fixed[0] * HOP, len(example.inputs))
    features = Filterbank()(np.pad(example.inputs, (0, window - len(example.inputs))))
    spans = [
        (x.start, x.stop, ACCENT if x.item == picked else REAL, corpus.ids[x.item])
        for x in row.items
    ]
    about = f"{len(example.inputs) / SAMPLE_RATE:.1f} of {window / SAMPLE_RATE:g} s"
    cut_off = _cut_off(row, example)
    if cut_off is not None:
        spans.append((cut_off, len(example.inputs), PADDING, "cut off"))
        about += ", with a last segment cut off"
    bars = "".join(
        f'<div title="{escape(name)}" style="position:absolute;top:0;bottom:0;'
        "box-sizing:border-box;"
        f"left:{start / window:.2%};width:{(stop - start) / window:.2%};border-left:1px solid #fff;"
        f'border-bottom:7px solid {colour}"></div>'
        for start, stop, colour, name in spans
    )
    style = "display:block;width:100%;height:56px"
    picture = html.image(
        media.spectrogram(features, Filterbank()(example.inputs)), "png", "the window", style
    )
    return html.block(
        html.heading("Its window", f"{about}; {len(example.labels):,} tokens"),
        f'<div style="position:relative;padding-bottom:8px">{picture}{bars}</div>',
        '<div style="font-size:12px;max-height:140px;overflow:auto;overflow-wrap:anywhere">'
        f"{_tokens(corpus, example)}</div>",
    )


def _cut_off(row: Row, example: Example) -> int | None:
    start = len(row.inputs) if row.cut_off is None else row.cut_off
    return start if start < len(example.inputs) else None


def _tokens(corpus: Corpus, example: Example) -> str:
    """Special tokens are coloured, and those that are not learnt are faint."""
    tokenizer = corpus.tokenizer
    assert isinstance(tokenizer, SideTokenizer)
    tokens, learnt = example.labels, example.labels != IGNORED
    decoder_inputs = example.decoder_inputs
    if decoder_inputs is not None and len(tokens):
        tokens = np.append(decoder_inputs[0], np.where(learnt, tokens, np.roll(decoder_inputs, -1)))
        learnt = np.append(False, learnt)
    parts, pairs = [], zip(tokens.tolist(), learnt.tolist(), strict=True)
    for is_learnt, run in itertools.groupby(pairs, lambda pair: pair[1]):
        text = tokenizer.spelt([token for token, _ in run])
        pieces = (
            f'<span style="color:{REAL}">{escape(piece)}</span>' if k % 2 else escape(piece)
            for k, piece in enumerate(_SPECIAL.split(text))
        )
        parts.append(f'<span style="opacity:{1 if is_learnt else 0.5}">{"".join(pieces)}</span>')
    return "".join(parts)
