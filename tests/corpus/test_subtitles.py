"""SRT and WebVTT beside their recordings."""

import numpy as np
import pytest
import soundfile

import workbench as wb
from workbench.text.subtitles import Segment, Segments

SRT = """1
00:00:00,500 --> 00:00:01,250
<i>Good</i> morning,
{\\an8}all of you.

2
00:00:01,500 --> 00:00:02,000 X1:40 X2:600

3
00:00:02,000 --> 00:00:03,000
1 < 2 & <unk>
42

"""
VTT = """WEBVTT - a talk
Kind: captions

STYLE
::cue { color: red }

NOTE a comment
of two lines

opening
00:00.500 --> 00:01.250 align:start
<v.loud Chair><c.yellow>Good</c> morning,
all of you.</v>

NOTE between

00:00:02.000 --> 00:00:03.000
1 &lt; 2 &amp; &lt;unk&gt; 42
"""
TEXTS = ["Good morning, all of you.", "1 < 2 & <unk> 42"]
SAMPLES = (np.arange(64_000) / 64_000).astype(np.float32)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if text is None:
            soundfile.write(folder / name, SAMPLES, 16_000, "FLOAT")
        else:
            (folder / name).write_text(text, "utf-8")
    return folder


@pytest.mark.parametrize(("name", "text"), [("a.srt", SRT), ("a.vtt", VTT), ("a.wav.SRT", SRT)])
@pytest.mark.parametrize("whole", [False, True])
def test_each_cue_is_an_item(tmp_path, name, text, whole):
    write(tmp_path, {"a.wav": None, name: text})
    corpus = wb.read(tmp_path if whole else tmp_path / name)
    assert corpus.texts.tolist() == TEXTS and corpus.ids.tolist() == ["a-0001", "a-0002"]
    assert np.array_equal(corpus.audio(0), SAMPLES[8000:20_000]) and wb.check(corpus).empty
    assert list(corpus.columns.get("speaker", ["Chair", ""])) == ["Chair", ""]


def test_a_folder_names_recordings_and_languages_and_what_it_left_out(tmp_path):
    files = {"x/a.wav": None, "x/a.de-DE.srt": SRT, "b.wav": None, "b.en.vtt": VTT, "c.wav": None}
    with pytest.warns(wb.WorkbenchWarning, match="1 recording without subtitles: c.wav"):
        corpus = wb.read(write(tmp_path, files))
    assert corpus.columns["recording"].tolist() == ["b", "b", "x/a", "x/a"]
    assert corpus.columns["language"].tolist() == ["en", "en", "de-DE", "de-DE"]
    assert len(wb.read(tmp_path / "b.wav")) == 1


def test_a_choice_of_texts_is_not_guessed(tmp_path):
    write(tmp_path, {"a.wav": None, "a.de.srt": SRT, "a.en.srt": SRT.replace("Good", "Fine")})
    with pytest.raises(wb.WorkbenchError, match=r'for one recording.*text_column="de.srt"'):
        wb.read(tmp_path)
    assert wb.read(tmp_path, text_column="en.srt").texts[0].startswith("Fine")
    corpus = wb.read(write(tmp_path, {"a.txt": "all of it"}))
    assert corpus.texts.tolist() == ["all of it"] and "passed over" in corpus.notes[0]


@pytest.mark.parametrize(
    ("tags", "language"), [("en.sdh", "en"), ("ger", "ger"), ("bak", None), ("new", None)]
)
def test_a_name_s_tags_give_only_a_likely_language(tmp_path, tags, language):
    corpus = wb.read(write(tmp_path, {"a.wav": None, f"a.{tags}.srt": SRT}))
    assert corpus.columns.get("language", [None])[0] == language


def test_what_is_no_speech_is_left_out(tmp_path):
    cues = [(0, 1, r"{y:i}a\Nb<br>c&lrm;"), (1, 1, "d"), (2, 3, "e"), (2, 3, "e")]
    text = Segments(Segment(*cue) for cue in cues).srt() + "5"
    with pytest.warns(wb.WorkbenchWarning, match=r"1 cue of no length: a.srt, line 6"):
        corpus = wb.read(write(tmp_path, {"a.wav": None, "a.srt": text}))
    assert corpus.texts.tolist() == ["a b c", "e"]


def test_captions_that_roll_have_each_line_once(tmp_path):
    cues = [
        " \none<00:00:00.300><c> two</c>",
        "one two\n ",
        "one two\nthree<00:00:02.300><c> 4</c>",
    ]
    text = "".join(f"\n\n00:0{k}.000 --> 00:0{k + 1}.000\n{cue}" for k, cue in enumerate(cues))
    corpus = wb.read(write(tmp_path, {"a.wav": None, "a.vtt": f"WEBVTT{text}"}))
    assert corpus.texts.tolist() == ["one two", "three 4"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SRT.replace("00:00:01,250", "soon"), "line 2: expected times"),
        (SRT.replace("00:00:03,000", "00:00:01,000"), "line 10: the cue ends before"),
        (SRT.replace("02,000 -->", "02,000 ->"), "line 10: expected times"),
        (SRT.replace("00:00:00,500", "-00:00:00,500"), "line 2: expected times"),
        ("nothing", "no cue"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, text, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.read(write(tmp_path, {"a.wav": None, "a.srt": text}) / "a.srt")


def test_a_recording_may_lie_elsewhere(tmp_path):
    write(tmp_path, {"audio/a.wav": None, "a.srt": SRT})
    with pytest.raises(wb.WorkbenchError, match=r"no recording beside it.*root"):
        wb.read(tmp_path / "a.srt")
    assert len(wb.read(tmp_path / "a.srt", root=tmp_path / "audio").audio(1)) == 16_000


@pytest.mark.parametrize("name", ["a.srt", "a.vtt"])
def test_what_is_written_reads_back(tmp_path, name):
    Segments([Segment(0.5, 1.25, "a\n\nb --> c"), Segment(2, 3, TEXTS[1])]).save(tmp_path / name)
    corpus = wb.read(write(tmp_path, {"a.wav": None}))
    assert corpus.texts.tolist() == ["a b --> c", TEXTS[1]]
    assert corpus.input_lengths.tolist() == [75, 100]
