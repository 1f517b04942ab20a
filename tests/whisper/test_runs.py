"""Training Whisper, and what comes of it: scores, exports, blends and subtitles."""

import json
from unittest import mock

import numpy as np
import pytest
import soundfile
import torch
import toys
import transformers as hf
from release import samples
from whisper import windows as w

import workbench as wb
from workbench import cli
from workbench.launching.evaluate import Inputs
from workbench.launching.versus import end_errors
from workbench.models.pretrained.whisper import task as whisper_task
from workbench.models.pretrained.whisper.module import WhisperModule
from workbench.text.subtitles import Segment

pytestmark = pytest.mark.filterwarnings("ignore:(a learning rate|the run's batches)")
SIZES = {"seconds": 1, "d_model": 48, "decoder_ffn_dim": 96, "num_mel_bins": 16, "init_std": 0.1}
EVERY_LANGUAGE = tuple(hf.models.whisper.tokenization_whisper.LANGUAGES)
TEXTS = ['"stop" (a)', "「b」", "rot", ""]
LANGUAGES = ["en", "zh", "German", "en"]


def four():
    """Each is another tone, but the last, which is silence."""
    tones = [np.sin(np.arange(6400) * pitch) / 2 for pitch in (0.2, 0.9, 2.4, 0)]
    return wb.Corpus.from_source(Inputs(tones), texts=TEXTS).with_columns(language=LANGUAGES)


def trained(model, out, corpus, keys=None, strategy=None, **options):
    keys = {"epochs": 1, "keep_checkpoints": 2} | (keys or {})
    toys.train(model, out, keys, train=corpus, strategy=strategy or wb.FixedSize(4), **options)
    return wb.Run(out)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It knows four clips by heart."""
    keys = {"epochs": 150, "schedule.lr_max": 8e-3, "valid_every": 150, "log_every": 50}
    keys |= {"decoding.text_normalization": "none"}
    out = tmp_path_factory.mktemp("run")
    return trained(
        w.model(SIZES), out, four().select([0, 1, 2, 3] * 2), keys, wb.FixedSize(8), valid=four()
    )


def test_it_writes_what_it_has_learnt_and_is_scored_by_language(run):
    assert [run.scores[f"valid{part}"]["cer"] for part in ("", "/de", "/en", "/zh")] == [0] * 4
    assert wb.predict(run.folder, four()) == TEXTS
    assert wb.evaluate(run.folder, four()).by("language").index.tolist() == ["de", "en", "zh"]


def test_its_export_writes_that_too_and_detects_each_language(run, tmp_path):
    folder = run.export(tmp_path / "export")
    pipeline = hf.pipeline("automatic-speech-recognition", str(folder))
    heard = [pipeline(four().audio(i), generate_kwargs={"num_beams": 1}) for i in range(4)]
    assert [one["text"].strip() for one in heard] == TEXTS
    suppressed = pipeline.tokenizer.decode(pipeline.model.generation_config.suppress_tokens)
    assert suppressed == "[#<|transcribe|><|nospeech|>"


def test_predict_detects_a_language_or_takes_one_that_no_column_contradicts(run):
    clips = [four().audio(i) for i in range(4)]
    assert wb.predict(run.folder, clips) == TEXTS
    assert wb.predict(run.folder, clips[2], language="deu") == ["rot"]
    with pytest.raises(wb.WorkbenchError, match="given language='de'"):
        wb.predict(run.folder, four(), language="de")


def test_predict_gives_times_for_audio_of_any_length(run):
    short, silent = wb.predict(run.folder, four().select([2, 3]), timestamps=True)
    assert (short, silent) == ([(0, 0.4, "rot")], [])
    assert short.srt() == "1\n00:00:00,000 --> 00:00:00,400\nrot\n\n"
    long = np.tile(np.pad(four().audio(2), (0, 9600)), 3)
    (found,) = wb.predict(run.folder, [long], timestamps=True, language="de")
    assert found == [(k, k + 0.4, "rot") for k in range(3)]
    assert wb.predict(run.folder, [long, long[:6400]], language="de") == ["rot rot rot", "rot"]


def test_the_predict_command_prints_or_writes_and_overwrites_nothing(run, tmp_path, capsys):
    files = [tmp_path / f"{name}.wav" for name in "ab"]
    for file in files:
        soundfile.write(file, four().audio(2), 16_000, "FLOAT")

    def command(*arguments):
        return cli.main(["predict", *map(str, (run.folder, *arguments))]), capsys.readouterr()

    assert command(files[0])[1].out == "rot\n"
    assert command(*files, "--timestamps")[1].out == "".join(
        f"{x}\t0.00\t0.40\trot\n" for x in files
    )
    assert not command(*files, "--format", "srt", "--out", tmp_path)[0]
    assert wb.read(tmp_path).texts.tolist() == ["rot", "rot"]
    code, said = command(files[0], "--out", tmp_path / "a.srt")
    assert code and "exists already" in said.err
    assert "one file" in command(*files, "--out", tmp_path / "both.vtt")[1].err


def test_one_call_scores_it_against_the_original(run, capsys):
    table = run.versus_original(four(), {"other": w.clips(3, language=["en"] * 3)}, blends=[0.5])
    assert table.index.tolist() == [0, 0.5, 1]
    assert list(table)[:4] == ["clips WER", "joined WER", "other WER", "segments"]
    assert table["clips WER"][1] == 0 < table["clips WER"][0]
    assert table["ends within 0.5 s (%)"][1] == 100
    assert table["clips WER"][0.5] == wb.evaluate(run.folder, four(), blend=0.5).scores["wer"]
    lines = wb.plot.blends(table).get_lines()
    assert [list(line.get_ydata()) for line in lines] == table.T[:3].to_numpy().tolist()


def test_the_versus_command_prints_that_table(run, tmp_path, capsys):
    test = w.recording(tmp_path, [(0, 0.4), (0.5, 0.9)], language=["en"] * 2)
    options = "--data", str(tmp_path / "talk.jsonl"), "--blend", "0.5"
    assert not cli.main(["versus", str(run.folder), *options])
    heading, *rows = capsys.readouterr().out.splitlines()
    assert heading.split()[:3] == ["blend", "clips", "WER"]
    printed = np.array([row.split() for row in rows], float)
    table = run.versus_original(test, blends=0.5).reset_index()
    np.testing.assert_allclose(printed, table, atol=0.006)


def test_the_error_of_a_clip_s_end_is_that_of_the_nearest_segment():
    found = [[Segment(0, 1.2, "a"), Segment(1.2, 5, "b")], []]
    errors = end_errors([np.array([1.0, 3, 5]), np.array([2.0])], found)
    assert errors.tolist() == pytest.approx([0.2, 1.8, 0, np.inf])


def exported(run, folder, **options):
    return hf.AutoModelForSpeechSeq2Seq.from_pretrained(run.export(folder, **options)).state_dict()


@pytest.mark.parametrize("lora", [None, {"r": 2}])
@pytest.mark.parametrize("saved", [False, True])
def test_a_blend_lies_that_share_of_the_way_from_the_original(tmp_path, lora, saved):
    module, processor = w.built(seconds=1)
    source = samples_folder(module, processor, tmp_path / "base") if saved else module
    model = wb.pretrained(source, processor=processor, language="en", lora=lora)
    run = trained(model, tmp_path / "run", w.clips(8), {"schedule.lr_max": 0.05})
    whole, blended = (exported(run, tmp_path / f"{x}", blend=x) for x in (1, 0.7))
    before = module.state_dict()
    assert not all(torch.allclose(whole[name], before[name], atol=1e-3) for name in before)
    torch.testing.assert_close(blended, {k: x + 0.7 * (whole[k] - x) for k, x in before.items()})
    with pytest.raises(wb.WorkbenchError, match="blend"):
        run.export(tmp_path / "more", blend=1.5)
    if saved and not lora:
        samples_folder(*w.built(seconds=1, init_std=1.0), source)
        with pytest.raises(wb.WorkbenchError, match="no longer holds the weights"):
            run.export(tmp_path / "other", blend=0.5)


def samples_folder(module, processor, folder):
    module.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("changes", "language"),
    [({"languages": ()}, "en"), ({"num_mel_bins": 128, "languages": EVERY_LANGUAGE}, "yue")],
    ids=["English only", "as large-v3"],
)
def test_other_kinds_of_whisper_train_decode_and_export(tmp_path, changes, language):
    corpus = w.clips(8, language=[language] * 8)
    model = w.model({"seconds": 1} | changes)
    run = trained(model, tmp_path / "run", corpus, strategy=wb.Packed(100, 2), valid=corpus)
    long = np.concatenate([corpus.audio(i) for i in range(8)])
    ours = wb.predict(run.folder, [corpus.audio(0), long])
    pipeline = hf.pipeline("automatic-speech-recognition", str(run.export(tmp_path / "export")))
    options = {"generate_kwargs": {"num_beams": 1}}
    theirs = pipeline(corpus.audio(0), **options), pipeline(long, return_timestamps=True, **options)
    clip, whole = (" ".join(one["text"].split()) for one in theirs)
    assert ours[0] == clip and whole.startswith(ours[1])  # without segments past the audio's end
    assert getattr(pipeline.model.generation_config, "language", "en") == language


def test_transcripts_and_translations_each_get_their_own_scores(run):
    corpus = four().with_columns(task=["asr", "asr", "translate", "asr"])
    scores = wb.evaluate(run.folder, corpus).scores
    assert scores["wer"] == 0 and {"bleu", "de→en/bleu"} <= scores.keys()
    assert "de→en/wer" not in scores


def test_a_run_in_one_language_is_scored_in_another_by_its_column(tmp_path):
    run = trained(w.model({"seconds": 1}, language="en"), tmp_path, w.clips(4))
    assert {"de/wer", "zh/wer"} <= wb.evaluate(run.folder, four()).scores.keys()


def hearing(monkeypatch, token):
    def first_token(self, batch, rows):
        return torch.eye(self.task.vocab_size)[[self.task.target.tokens.index(token)]]

    monkeypatch.setattr(WhisperModule, "first_token", first_token)


def test_speech_in_an_unnamed_language_is_not_trained_as_english(tmp_path, monkeypatch):
    hearing(monkeypatch, "<|de|>")
    with pytest.raises(wb.WorkbenchError, match=r"hears another than 'en'.*language='de'"):
        trained(w.model(), tmp_path, w.clips(8))
    hearing(monkeypatch, "<|en|>")
    english = wb.pretrained(wb.load_model(trained(w.model(), tmp_path, w.clips(8)).folder))
    assert "own default, en" in repr(w.clips(8).for_model(english))
    hearing(monkeypatch, "<|de|>")
    with pytest.raises(wb.WorkbenchError, match="hears another than 'en'"):
        trained(english, tmp_path / "more", w.clips(8))


def test_another_corpus_is_not_taken_to_be_in_the_run_s_language(tmp_path, monkeypatch):
    timed = w.clips(["<|0.00|> a<|0.10|>"] * 2)
    run = trained(w.model({"seconds": 1}, language="de", task="translate"), tmp_path, timed)
    hearing(monkeypatch, "<|zh|>")
    prompts, own = [], WhisperModule._prompts
    monkeypatch.setattr(
        WhisperModule, "_prompts", lambda *x: prompts.append(own(*x)) or prompts[-1]
    )
    table = run.versus_original(timed, {"other": w.clips(1)}, blends=1)
    assert list(table)[:3] == ["clips BLEU", "joined BLEU", "other WER"]
    assert prompts[-1].tolist() == [[257, 259, 262]]  # start, Chinese, transcribe


def test_a_config_gives_each_corpus_of_a_mixture_its_language(tmp_path):
    for name in "ab":
        w.recording(tmp_path, w.usual_times(4), name)
    pairs = ("a", "en"), ("b", "German")
    mix = {x: {"path": str(tmp_path / f"{x}.jsonl"), "columns": {"language": y}} for x, y in pairs}
    job = toys.training(w.model(), tmp_path / "run", {"data.mix": mix}).job
    assert [text[:6] for text in w.labels(job.corpus)] == ["<|en|>"] * 4 + ["<|de|>"] * 4


def test_an_empty_transcript_of_speech_is_taken_as_missing_also_on_a_resume(tmp_path, monkeypatch):
    def items(out, **options):
        job = toys.training(w.model(**options), tmp_path / out, {"max_steps": 1}, train=four())
        job.run()
        return len(job.job.corpus)

    hearing(monkeypatch, "<|en|>")
    with pytest.warns(wb.WorkbenchWarning, match="taken as missing|left 1 of 4"):
        assert items("heard") == 3
        assert items("told", empty_transcripts="silence") == 4
        hearing(monkeypatch, "<|nospeech|>")
        assert (items("heard"), items("silent")) == (3, 4)


def test_a_run_on_stretches_resumes_exactly(tmp_path):
    corpus, model = (
        w.recording(tmp_path, w.usual_times(20)),
        w.model(language="en", previous_text=0.6),
    )
    strategy = wb.Packed(w.FRAMES, 2, consecutive=True)
    for out, steps in ("whole", 9), ("parts", 2), ("parts", 9):
        trained(model, tmp_path / out, corpus, {"epochs": 3, "max_steps": steps}, strategy)
    toys.assert_same_weights(tmp_path / "whole", tmp_path / "parts")


def test_two_ranks_learn_what_one_learns_from_the_same_windows(tmp_path):
    model, corpus = w.model({"seconds": 1}, language="en"), w.clips(8)
    keys = {"epochs": 2, "batching": {"strategy": "FixedSize", "batch_size": 4}}
    keys |= {"optimizer.kind": "SGD", "schedule.lr_max": 0.1}
    toys.train(model, tmp_path / "one", keys | {"accumulate": 2}, train=corpus)
    wb.launch(model, train=corpus, out=tmp_path / "two", set=keys, nproc=2).wait()
    torch.testing.assert_close(*(toys.weights(tmp_path / x) for x in ("one", "two")))


def test_a_run_of_the_last_release_opens_and_goes_on_with_corrected_labels(tmp_path):
    root = samples.copy_to(tmp_path.resolve() / "samples") / "whisper"
    run, corpus, stopped = wb.Run(root / "run"), samples.spoken(), samples.WHISPER_STOPPED
    assert "wer" in wb.evaluate(run.folder, corpus).scores

    def generation(name):
        return json.loads((run.export(tmp_path / name) / "generation_config.json").read_text())

    assert min(generation("before")["suppress_tokens"]) > 256

    def resumed(steps, corpus=corpus):
        keys = {"epochs": 3, "max_steps": steps, "log_every": 1, "threads": 1}
        model = wb.pretrained(root / "base")
        return toys.train(model, run.folder, keys, train=corpus, strategy=wb.Packed(200))

    with pytest.raises(wb.WorkbenchError, match="different run"), pytest.warns(match="left 1 of"):
        resumed(stopped + 1, corpus.select(slice(20)))
    with pytest.warns(wb.WorkbenchWarning, match="corrected ones|began without|left 1 of") as said:
        learnt = resumed(stopped + 1).job.corpus
        assert w.labels(learnt)[0].startswith('<|de|><|transcribe|><|notimestamps|> "red')
        resumed(stopped + 3)
    assert sum("corrected ones" in str(one.message) for one in said) == 1
    assert run.metrics()["step"].tolist() == list(range(1, stopped + 4))
    assert run.metrics()["epoch"].is_monotonic_increasing
    after = generation("after")
    assert after["language"] == "de" and 1 not in after["suppress_tokens"]
    assert len(after["suppress_tokens"]) == 5


def test_a_loader_state_of_the_last_release_goes_on_from_its_step():
    state = json.loads((samples.FOLDER / "whisper/loader.json").read_text())
    corpus = samples.spoken().for_model(wb.pretrained(samples.FOLDER / "whisper/base"))
    loader = wb.Loader(corpus, wb.Packed(200))
    with pytest.warns(wb.WorkbenchWarning, match="earlier labels"):
        loader.load_state_dict(state)
    assert len(list(loader)) == loader.plan.steps - 1
    with pytest.raises(wb.WorkbenchError, match="corpus has changed"):
        wb.Loader(corpus.select(slice(20)), wb.Packed(200)).load_state_dict(state)


def test_a_run_whose_items_partly_name_their_language_resumes_from_its_folder(tmp_path):
    corpus = w.clips(40, language=["", "en"] * 20, task=["", "", "asr", "asr"] * 10)
    folder = samples_folder(*w.built(), tmp_path / "base")
    keys = {"model": {"pretrained": str(folder)}, "epochs": 2}
    for out, steps in ("whole", 4), ("parts", 1), ("parts", 4):
        options = {"train": corpus, "strategy": wb.Packed(w.FRAMES)}
        toys.train(keys, tmp_path / out, {"max_steps": steps}, **options)
    toys.assert_same_weights(tmp_path / "whole", tmp_path / "parts")


def test_a_new_run_from_a_trained_model_keeps_its_options(tmp_path):
    run = trained(w.model(language="de", case="keep", timestamps=0), tmp_path, w.clips(4))
    corpus = w.clips(["ROT"]).for_model(wb.pretrained(wb.load_model(run.folder)))
    assert w.labels(corpus) == ["<|de|><|transcribe|><|notimestamps|> ROT<|endoftext|>"]
    assert corpus.widths.added == (0, 0)


def test_a_run_that_names_no_batching_packs_unless_it_began_without(tmp_path):
    def strategy(out, steps, **keys):
        keys = {"max_steps": steps, "batching": keys}
        run = toys.train(w.model(language="en"), tmp_path / out, keys, train=w.clips(20))
        return run.job.strategy

    assert strategy("packed", 1) == strategy("packed", 2) == wb.Packed(w.FRAMES)
    assert strategy("plain", 1, strategy="Balanced") == strategy("plain", 2) != wb.Packed(w.FRAMES)


@pytest.mark.parametrize("text", ["Red lamp.", "RED LAMP"])
def test_a_corpus_without_a_language_is_tokenized_once(tmp_path, text):
    with mock.patch.object(whisper_task, "labelled", wraps=whisper_task.labelled) as labelled:
        corpus = toys.training(w.model(), tmp_path, train=w.clips([text] * 8)).job.corpus
    assert labelled.call_count == 1 and set(corpus.columns["language"].tolist()) == {"en"}
    assert w.labels(corpus) == w.labels(w.clips([text] * 8).for_model(w.model(language="en")))
