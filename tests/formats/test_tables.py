"""Tables, their units, and the ways in which people save them."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest

import workbench as wb

CLEAN = 'id,duration,text\n007,1.5,NA\nnull,12.25,"Né, ""oui"""\n'
ROWS = [["007", 150, 2, "NA"], ["null", 1225, 9, 'Né, "oui"']]
SENTENCE = "a sentence that takes about four seconds to say"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.txt", CLEAN),
        ("dönnées 一.CSV", CLEAN.rstrip()),
        ("a.csv", CLEAN.encode("utf-8-sig")),
        ("a.csv", CLEAN.encode("utf-16")),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),  # a clock would change the id
        ("a.csv", CLEAN.replace("\n", "\r\n")),
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.csv", CLEAN.replace("\n", "\n\n,,\n")),
        ("a.csv", f"Duration of each file\nsep=,\n\n{CLEAN}Total,13.75,\n"),
        ("a.csv", CLEAN.replace("id,duration,text", " ID , Duration (s) ,Text ")),
        ("a.csv", 'id;duration;text\n007;1,5;NA\nnull;12,250;"Né, ""oui"""\n'),
        ("a.csv", 'id,duration,text\n007,"1,500",NA\nnull,"12,250","Né, ""oui"""\n'),
        ("a.csv", 'id|duration_ms|text\n007|1.500|NA\nnull|12.250|Né, "oui"\n'),
        ("a.tsv", 'id\tduration[ms]\ttext\n007\t1,500\tNA\nnull\t12 250\tNé, "oui"\n'),
        ("a.tsv", CLEAN.replace(",", "\t").replace("é\t", "é,").encode("utf-16")),
        ("a.csv", CLEAN.replace("1.5", "0:01.5").replace("12.25", "00:00:12.25")),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(put, name, content):
    assert wb.read(put(name, content)).to_frame().values.tolist() == ROWS


def test_a_dataframe():
    frame = pd.read_csv(io.StringIO(CLEAN), dtype={"id": str}, keep_default_na=False)
    timed = frame.assign(duration=pd.to_timedelta(frame.duration, unit="s"))
    for form in (frame, frame.set_index("id"), timed, wb.read(frame).to_frame()):
        assert wb.read(form).to_frame().values.tolist() == ROWS
    with pytest.raises(wb.WorkbenchError, match="row 1: duration is '-2'"):
        wb.read(frame.assign(duration=[1, -2]))


@pytest.mark.parametrize(
    ("column", "value", "text", "frames", "said"),
    [
        ("duration", 4, "", 400, "seconds"),
        ("duration", 1800.5, "", 180_050, "seconds"),
        ("durationMs", 40, "", 4, "milliseconds"),
        ("n_frames", 400, SENTENCE, 400, "frames"),
        ("n_frames", 64_000, "", 398, "samples"),
        ("num_samples", 560, "", 2, "samples"),
        ("length", 4.5, "", 450, "seconds"),
        ("length", 400, "", 400, "frames"),
        ("src_len", 30, "", 30, "tokens"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_units_are_inferred_and_stated(put, column, value, text, frames, said):
    corpus = wb.read(put("a.csv", f"{column},text\n{value},{text}\n"))
    assert corpus.input_lengths.tolist() == [frames]
    assert f"read as {said}" in repr(corpus)
    assert "unit=" in repr(corpus)


@pytest.mark.parametrize(
    ("column", "value", "text", "unit", "frames"),
    [
        ("duration", 4000, SENTENCE, "milliseconds", 400),
        ("duration", 64_000, SENTENCE, "samples", 398),
        ("n_frames", 8_000, "hello", "samples", 48),
        ("n_frames", 40_000, SENTENCE * 100, "frames", 40_000),
        ("length", 4000, SENTENCE, "milliseconds", 400),
        ("wav,length", "absent.wav,2500", SENTENCE, "milliseconds", 250),
        ("wav,length", "absent.wav,4", SENTENCE, "seconds", 400),
    ],
    ids=lambda value: str(value)[:12],
)
def test_no_unit_is_guessed_from_the_pace_of_speech(put, column, value, text, unit, frames):
    path = put("a.csv", f"{column},text\n{value},{text}\n")
    with pytest.raises(wb.WorkbenchError, match=r"cannot tell the unit.*unit="):
        wb.read(path)
    assert wb.read(path, unit=unit).input_lengths.tolist() == [frames]


@pytest.mark.parametrize("column", ["duration", "length"])
def test_a_unit_that_cannot_be_told_is_asked_for(put, column):
    path = put("a.csv", f"{column}\n4000\n")
    with pytest.raises(wb.WorkbenchError, match=r"cannot tell the unit.*unit="):
        wb.read(path)
    assert wb.read(path, unit="ms").input_lengths[0] == 400
    assert wb.read(path, unit="samples", sample_rate=8000).input_lengths[0] == 48


@pytest.mark.parametrize(("column", "value"), [("duration", 500), ("n_frames", 4000)])
def test_headers_settle_the_unit(put, clip, column, value):
    clip("a.wav", 0.5, rate=8000)
    corpus = wb.read(put("a.csv", f"wav,{column}\na.wav,{value}\n"))
    assert corpus.input_lengths[0] in (48, 50)
    assert "headers" in corpus.notes[0]


def test_each_item_may_have_its_own_rate(put):
    path = put("a.csv", "num_samples,sample_rate\n8000,8000\n48000,48000\n")
    assert wb.read(path).input_lengths.tolist() == [98, 98]


def test_length_tables_of_speech_and_of_text(put):
    assert wb.read(put("a.tsv", "input_len\ttarget_len\n585\t89\n")).unit == "frames"
    path = put("b.tsv", "input_len\ttarget_len\n11\t13\n")
    assert (wb.read(path).unit, wb.read(path, unit="frames").unit) == ("tokens", "frames")


def test_lists_without_a_header(put):
    assert wb.read(put("a.txt", "100\n250\n")).input_lengths.tolist() == [100, 250]
    assert wb.read(put("b.txt", "x 1.5\n")).to_frame().values.tolist() == [["x", 150]]


def test_unusual_columns_can_be_named(put):
    path = put("a.csv", "Dauer;Satz\n1,5;ja\n")
    with pytest.raises(wb.WorkbenchError, match=r"Dauer, Satz.*length_column="):
        wb.read(path)
    corpus = wb.read(path, length_column="Dauer", text_column="satz")
    assert corpus.to_frame().values.tolist() == [["0", 150, 2, "ja"]]
    with pytest.raises(wb.WorkbenchError, match="did you mean 'Dauer'"):
        wb.read(path, length_column="Dauern")


@pytest.mark.parametrize("row", ["b,-1,x", "b,,x", "b,soon,x", "b,inf,x", "b,1,x,y", "b", 'b,1,"x'])
def test_a_bad_row_is_named(put, row):
    with pytest.raises(wb.WorkbenchError, match=r"a\.csv, line 5"):
        wb.read(put("a.csv", f'id,duration,text\n\na,1,"two\nlines"\n{row}\n'))


def test_other_encodings_are_refused_by_line(put):
    with pytest.raises(wb.WorkbenchError, match=r"line 3.*save the file as UTF-8"):
        wb.read(put("a.csv", CLEAN.encode("cp1252")))


def test_common_voice(put, clip):
    clip("clips/b.mp3", 1.0, rate=48_000)
    put("clip_durations.tsv", "clip\tduration[ms]\nc.mp3\t900\nb.mp3\t1050\na.mp3\t4500\n")
    said = ['"Open', 'and closed"', '"Whole"']
    rows = "".join(f"x\t{n}.mp3\t{text}\t\n" for n, text in zip("abc", said, strict=True))
    corpus = wb.read(put("dev.tsv", f"client_id\tpath\tsentence\tsegment\n{rows}"))
    assert (corpus.input_lengths.tolist(), corpus.texts.tolist()) == ([450, 105, 90], said)
    assert 98 <= len(corpus.features(1)) <= 105


def test_wav2vec(tmp_path, put, clip):
    clip("audio/1/a.flac", 1.0)
    put("train.ltr", "H I | Y O U |\n")
    corpus = wb.read(put("train.tsv", f"{tmp_path}/audio\n1/a.flac\t16000\n"))
    assert corpus.to_frame().values.tolist() == [["1/a.flac", 98, 7, "HI YOU "]]
    assert len(corpus.features(0)) == 98
    put("train.ltr", "A |\nB |\n")
    with pytest.raises(wb.WorkbenchError, match=r"1 items but .* 2 lines"):
        wb.read(tmp_path / "train.tsv")


def test_fairseq_speech_to_text(tmp_path, put, clip):
    x, stored = np.arange(60, dtype=np.float32).reshape(20, 3), io.BytesIO()
    np.save(stored, np.asfortranarray(x))
    wav = clip("a.wav", 1.0)

    def manifest(entry, frames):
        return put(
            "a.tsv", f"id\taudio\tn_frames\ttgt_text\tsrc_text\nu\t{entry}\t{frames}\tja\tyes\n"
        )

    def zipped(content):
        with zipfile.ZipFile(tmp_path / "all.zip", "w") as file:
            file.writestr("u", content)
        return f"all.zip:31:{len(content)}"

    corpus = wb.read(manifest(zipped(stored.getvalue()), 20))
    assert np.array_equal(corpus.features(0), x)
    assert corpus.texts.tolist() == ["ja"]
    whole = wb.read(wav).audio(0)
    assert np.array_equal(wb.read(manifest(zipped(wav.read_bytes()), 16_000)).audio(0), whole)
    assert np.array_equal(wb.read(manifest("a.wav:800:4000", 4000)).audio(0), whole[800:4800])


@pytest.mark.parametrize(
    "content",
    [
        "ID,duration,wav,start,stop,wrd\nu,0.5,$data_root/a.wav,8000,16000,HI\n",
        "ID,duration,wav,start,stop,wrd\nu,2.0,a.wav,8000,16000,HI\n",
        "id,path,start,end\nu,a.wav,0.5,1.0\n",
    ],
)
def test_parts_of_a_recording(put, clip, content):
    whole = wb.read(clip("a.wav", 2.0)).audio(0)
    assert np.array_equal(wb.read(put("a.csv", content)).audio(0), whole[8_000:16_000])


def test_a_table_of_sentence_pairs(put):
    corpus = wb.read(put("a.tsv", "source\ttarget\na b c\tx y\n"))
    assert (corpus.unit, corpus.input_lengths[0], corpus.target_lengths[0]) == ("tokens", 3, 2)


def test_a_row_of_totals_under_start_and_end_times_is_no_item(put):
    path = put("a.csv", "id,start,end,text\na,0.5,1.5,yes\nb,2.5,3.5,no\nTotal,3,5,\n")
    assert wb.read(path).ids.tolist() == ["a", "b"]
