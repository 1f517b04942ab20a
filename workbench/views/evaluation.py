"""The rich forms of an evaluation, its items and a comparison. Styles are inline, as in `html`.

An error is marked by a letter and a frame as well as by colour.
"""

import base64
import io
import itertools
from collections.abc import Iterator, Sequence
from html import escape

import pandas as pd
import soundfile

from workbench.errors import WorkbenchError, plural
from workbench.models.scores import SCORE_NAMES, score_text
from workbench.scoring.analysis import (
    CORRECT,
    DELETION,
    ERRORS,
    EXTRA,
    INSERTION,
    MISSING,
    SUBSTITUTION,
    Analysis,
    Pair,
    Perplexities,
)
from workbench.scoring.comparison import Comparison
from workbench.scoring.evaluation import Evaluation, how_counted
from workbench.scoring.examples import Examples, cells_of
from workbench.scoring.items import ScoredItems
from workbench.units import SAMPLE_RATE
from workbench.views import html
from workbench.views.chart import ACCENT, REAL, TARGET, cut
from workbench.views.headlines import SCORE_UNITS, Headline, count

#: Of each item's audio, and of all the players of one view, which a saved notebook holds.
MOST_SECONDS, MOST_AUDIO_BYTES = 30, 1_000_000
_MOST_PAIRS, _MOST_CHARACTERS = 400, 2000
#: So many correct characters stay together, between which a line may break.
_RUN = 6
_ERROR_FRAMES = {
    SUBSTITUTION: ("solid", ACCENT),
    DELETION: ("dashed", REAL),
    INSERTION: ("dotted", TARGET),
}
_HEADINGS = {
    **{key: f"{name} {SCORE_UNITS.get(key, '')}".strip() for key, name in SCORE_NAMES.items()},
    "predicted_tokens": "predicted tokens",
    "log_probability": "log probability",
}
_CONFUSION_HEADINGS = {
    SUBSTITUTION: "replaced",
    DELETION: "deleted",
    INSERTION: "inserted",
    MISSING: "missing",
    EXTRA: "extra",
}
_TWO_PLACES = "{:,.2f}".format
_PER_CENT = "{:,.2f}%".format


def evaluation_html(result: Evaluation, rows: int = 5, columns: Sequence[str] = ()) -> str:
    """So many `rows` of the worst items, and twice as many of a table, but all by `columns`."""
    about = "; ".join(filter(None, (plural(len(result.ids), "item"), result.normalization)))
    parts = [html.heading(result.name, about)]
    try:
        worst = result.worst(rows)
    except WorkbenchError as error:
        parts += [html.tiles(_scores(result)), html.note(html.sentence(str(error)))]
        if any(result.hypotheses):
            parts.append(html.table(result.to_frame().head(2 * rows), index=False))
        return html.block(*parts)
    analysis, unit = worst.analysis, worst.unit
    parts.append(html.tiles(_scores(result) + _totals(analysis, unit)))
    if result.counted:
        parts.append(html.note("; ".join(how_counted(result))))
    parts += map(html.alert, analysis.notes())
    if worst.chosen:
        parts += [_title("The worst items"), examples_html(worst)]
    tables = []
    if worst.chosen and not isinstance(analysis, Perplexities):
        parts += [_title("The commonest errors"), _confusions(result.confusions(None), 2 * rows)]
    if analysis.items.lengths is not None:
        tables.append(_title("By length") + _table(result.by()))
    usual = [name for name in ("corpus", "speaker") if name in analysis.items.columns]
    for column in dict.fromkeys([*usual, *(name for name in columns if name != "length")]):
        groups, title = result.by(column), f"By {column}"
        if column not in columns and len(groups) in (1, len(result.ids)):
            continue
        if column not in columns and len(groups) > 2 * rows:
            score = analysis.item_score(unit)
            title += f": the worst {2 * rows} of {len(groups):,}"
            rising = analysis.measures[score].higher_is_better
            groups = groups.sort_values(score, ascending=rising, kind="stable").head(2 * rows)
        tables.append(_title(title) + _table(groups))
    return html.block(*parts, _side_by_side(tables))


def examples_html(examples: Examples) -> str:
    analysis, parts = examples.analysis, []
    if not examples.chosen:
        return html.block(html.note(repr(examples)))
    if analysis.pairs(examples.chosen[0], examples.unit) is not None:
        parts.append(
            html.note(
                "The reference is above, the hypothesis below. "
                "S: substitution, D: deletion, I: insertion."
            )
        )
    players = _players(analysis.items, examples.chosen if examples.audio else [])
    for item, name in zip(examples.chosen, examples.ids, strict=True):
        pairs = analysis.pairs(item, examples.unit)
        if pairs is not None:
            body = aligned_html(pairs, examples.unit)
        else:
            body = "".join(text_line(side, texts[item]) for side, texts in analysis.texts().items())
        parts.append(_item(name, examples.caption(item), next(players, ""), body))
    return html.block(*parts)


def comparison_html(comparison: Comparison, rows: int = 3) -> str:
    scores, (first, second) = comparison.scores, comparison.labels
    table = pd.DataFrame(
        {
            "score": [_HEADINGS[name] for name in scores.index],
            "first": scores["first"].map(_TWO_PLACES),
            "second": scores["second"].map(_TWO_PLACES),
            "difference": scores["difference"].map("{:+.2f}".format),
            "interval": [f"{a:+.2f} to {b:+.2f}" for a, b in scores[["low", "high"]].to_numpy()],
            "verdict": [comparison.verdict(name) for name in scores.index],
        }
    )
    interval = f"{comparison.confidence * 100:g}% interval"
    headings = {"first": first, "second": second, "interval": interval}
    parts = [
        html.heading(f"{first} → {second}", comparison.summary()),
        html.table(table, index=False, headings=headings),
        *map(html.note, comparison.notes),
    ]
    gains = comparison.items.head(min(rows, comparison.better))
    losses = comparison.items.dropna()[::-1].head(min(rows, comparison.worse))
    sides = {"first_hypothesis": first, "second_hypothesis": second}
    score = scores.index[-1]
    for word, items in ("gains", gains), ("loses", losses):
        if len(items):
            parts.append(_title(f"Where {second} {word} most"))
        for _, row in items.iterrows():
            if score == "cer":
                change = f"{plural(row['first'], 'error')} → {row['second']:,}"
            else:
                change = f"{score_text(score, row['first'])} → {row['second']:,.2f}"
            texts = row.drop(["id", "first", "second", "difference"]).items()
            body = "".join(text_line(sides.get(str(side), str(side)), text) for side, text in texts)
            parts.append(_item(row["id"], change, "", body))
    return html.block(*parts)


def _scores(result: Evaluation) -> list[Headline]:
    forms = dict.fromkeys(SCORE_NAMES, _TWO_PLACES) | dict.fromkeys(SCORE_UNITS, _PER_CENT)
    names = SCORE_NAMES | {"rtf": "real-time factor"}
    return [
        Headline(names.get(key, key.replace("_", " ")), value, forms.get(key, "{:.4g}".format))
        for key, value in result.scores.items()
        if "/" not in key
    ]


def _totals(analysis: Analysis, unit: str) -> list[Headline]:
    counts = analysis.counts(unit)
    if f"{unit}s" not in counts:
        return []
    return [
        Headline(f"reference {unit}s", counts[f"{unit}s"].sum(), count),
        *(Headline(f"{kind}s", counts[f"{kind}s"].sum(), count) for kind in ERRORS),
        Headline("items with errors", (analysis.badness(unit) > 0).sum(), count),
    ]


def _confusions(table: pd.DataFrame, rows: int) -> str:
    """A table for each kind, or short words that were left out would hide all the others."""
    tables = []
    for kind, heading in _CONFUSION_HEADINGS.items():
        own = table[table["kind"] == kind].head(rows)
        if len(own):
            sides = [side for side in ("reference", "hypothesis") if own[side].iloc[0]]
            headings = {sides[0]: heading} | ({"hypothesis": "by"} if len(sides) > 1 else {})
            tables.append(html.table(own[[*sides, "count"]], index=False, headings=headings))
    return _side_by_side(tables)


def _side_by_side(parts: list[str]) -> str:
    style = "display:inline-block;vertical-align:top;max-width:100%;margin-right:28px"
    return "<div>" + "".join(f'<div style="{style}">{part}</div>' for part in parts) + "</div>"


def _title(text: str) -> str:
    return f'<div style="margin-top:14px;font-weight:bold;font-size:14px">{escape(text)}</div>'


def _table(groups: pd.DataFrame) -> str:
    """Labels are text even if they are numbers: speaker 1089 is not 1,089."""
    return html.table(groups.rename(index=str), headings=_HEADINGS)


def _item(name: str, caption: str, player: str, body: str) -> str:
    return (
        '<div class="wb-item" style="padding:6px 0;border-bottom:1px solid rgba(128,128,128,0.2)">'
        f'<div style="margin-bottom:3px">{player}<b>{escape(name)}</b> '
        f'<span style="opacity:0.8">· {escape(caption)}</span></div>{body}</div>'
    )


def text_line(side: str, text: str) -> str:
    return (
        '<div style="display:flex"><span style="opacity:0.8;width:110px;min-width:110px;'
        f'overflow-wrap:anywhere">{escape(side)}</span> '
        f'<span dir="auto">{escape(cut(text, _MOST_CHARACTERS)) or "<i>(empty)</i>"}</span></div>'
    )


def aligned_html(pairs: list[Pair], unit: str) -> str:
    shown = pairs[:_MOST_PAIRS]
    padding = 3 if unit == "word" else 0
    columns = shown if unit == "word" else _in_runs(shown)
    boxes = []
    for pair in columns:
        reference, hypothesis, letter = map(escape, cells_of(pair))
        style = "display:inline-block;vertical-align:top;text-align:center;white-space:pre"
        if letter:
            line, colour = _ERROR_FRAMES[pair.kind]
            style += f";margin:2px 1px;padding:0 3px;border-radius:4px;border:1px {line} {colour}"
            style += f";background-color:{html.tint(colour, 0.16)}"
            mark = f'<b style="display:block;font-size:10px;line-height:1.2">{letter}</b>'
            title = f' title="{pair.kind}"'
        else:
            style, mark, title = f"{style};margin:3px {padding}px 14px", "", ""
        boxes.append(f'<span{title} style="{style}">{reference}<br>{hypothesis}{mark}</span>')
    left = len(pairs) - len(shown)
    rest = (
        html.note(f"… and {left:,} more; to_frame() of aligned(id) has them all.") if left else ""
    )
    return f'<div dir="auto">{"".join(boxes)}</div>{rest}'


def _in_runs(pairs: list[Pair]) -> Iterator[Pair]:
    for kind, run in itertools.groupby(pairs, lambda pair: pair.kind):
        if kind != CORRECT:
            yield from run
            continue
        text = "".join(pair.reference for pair in run)
        for start in range(0, len(text), _RUN):
            yield Pair(kind, text[start : start + _RUN], text[start : start + _RUN])


def _players(items: ScoredItems, chosen: list[int]) -> Iterator[str]:
    """A player for each item, or the reason why it has none. Nothing if there is no audio."""
    room = MOST_AUDIO_BYTES
    for item in chosen:
        try:
            samples = items.audio(item)
        except WorkbenchError as error:
            yield html.note(f"No audio: {error}")
            continue
        if samples is None:
            return
        buffer = io.BytesIO()
        start = samples[: MOST_SECONDS * SAMPLE_RATE].clip(-1, 1)
        soundfile.write(buffer, start, SAMPLE_RATE, format="MP3")
        data = base64.b64encode(buffer.getvalue()).decode()
        room -= len(data)
        if room < 0:
            yield html.note(
                "No audio from here on, to keep this small; aligned(id) plays any item."
            )
            return
        yield (
            '<audio controls style="height:28px;width:260px;vertical-align:middle;'
            f'margin-right:10px" src="data:audio/mpeg;base64,{data}"></audio>'
            + (f"(its first {MOST_SECONDS} s) " if len(start) < len(samples) else "")
        )
