"""Whatever decides a recipe's batches is followed, or else named in a warning or a refusal."""

import json
import re

import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.filterwarnings("error::workbench.WorkbenchWarning")

NUMEL = "batch_type: numel\nbatch_bins: 16000000\n"


def sizes(corpus, strategy):
    return wb.plan(corpus, strategy, shuffle=False).batches.sizes.tolist()


@pytest.mark.parametrize(
    ("toolkit", "setting"),
    [
        ("icefall", "./zipformer/train.py --world-size 1 --max-duration 300"),
        ("lhotse", "./zipformer/train.py --world-size 1 --max-duration 300"),
        ("icefall", {"max_duration": 300}),
    ],
)
def test_icefall_has_defaults_of_its_own(toolkit, setting):
    strategy = wb.from_toolkit(toolkit, setting)
    assert (strategy.num_buckets, strategy.shuffle, strategy.drop_last) == (30, True, True)


def test_icefall_s_budget_has_a_default_and_a_call_keeps_lhotse_s():
    assert wb.from_toolkit("icefall", "./train.py --shuffle f").setting["max_duration"] == 200
    assert (
        wb.from_toolkit("icefall", "DynamicBucketingSampler(c, max_duration=9)").num_buckets == 10
    )


def test_asr_sh_s_config_is_read_beneath_its_arguments(files):
    command = (
        "config=train_asr.yaml\n./asr.sh --ngpu 4 --nbpe 5000 --asr_config $config "
        "--asr_args '--accum_grad 2' --lm_args '--batch_bins 7' --inference_args '--batch_size 3'"
    )
    config = NUMEL + "accum_grad: 9\nbatch_size: 12"
    strategy = wb.from_toolkit("espnet2", files({"run.sh": command, "train_asr.yaml": config}))
    assert strategy.world_size == 4
    assert strategy.setting == {
        "batch_type": "numel",
        "batch_bins": 16_000_000,
        "batch_size": 12,
        "accum_grad": 2,
        "feats_type": "raw",
        "vocab_size": 5000,
        "min_wav_duration": 0.1,
        "max_wav_duration": 20,
    }


def test_asr_sh_s_own_batch_size_is_for_decoding(files):
    texts = {"run.sh": "./asr.sh --batch_size 1 --asr_config a.yaml", "a.yaml": "batch_size: 12"}
    with pytest.warns(wb.WorkbenchWarning, match="asr.sh decodes with it"):
        assert wb.from_toolkit("espnet2", files(texts)).batch_size == 12


def test_run_sh_s_own_flags_are_pointed_out(files):
    texts = {"command.txt": "./run.sh --asr_config a.yaml", "a.yaml": "batch_size: 12"}
    with pytest.warns(wb.WorkbenchWarning, match="run.sh passes flags of its own to asr.sh"):
        assert wb.from_toolkit("espnet2", files(texts)).batch_size == 12


def test_asr_sh_leaves_out_long_utterances_and_folds_by_samples():
    text = "./asr.sh --max_wav_duration 30 --asr_speech_fold_length 512"
    strategy = wb.from_toolkit("espnet2", text)
    assert strategy.fold_length == (51_200, 150)
    assert sizes(wb.Corpus.from_lengths([5, 100, 2500, 3001]), strategy) == [2]


def test_asr_sh_s_nbpe_is_no_vocabulary_of_characters(files):
    texts = {"run.sh": "./asr.sh --token_type char --nbpe 500 --asr_config a.yaml", "a.yaml": NUMEL}
    with pytest.raises(wb.WorkbenchError, match="pass vocab_size"):
        wb.from_toolkit("espnet2", files(texts))


def test_a_config_that_is_not_found_is_asked_for(files):
    command = "./asr.sh --nbpe 50 --asr_config conf/train.yaml"
    with pytest.raises(wb.WorkbenchError, match=r"cannot find conf/train\.yaml.*pass config="):
        wb.from_toolkit("espnet2", command)
    strategy = wb.from_toolkit("espnet2", command, config=files({"moved.yaml": NUMEL}))
    assert strategy.batch_bins == 16_000_000


@pytest.mark.parametrize(
    "setting",
    [
        "batch_type: sorted\nbatch_size: 2\ntrain_shape_file: [text_shape, speech_shape]",
        "batch_type: sorted\nbatch_size: 2\ntts: vits",
        "./tts.sh --train_args '--batch_type sorted --batch_size 2'",
        "--batch_type sorted --batch_size 2 --train_shape_file a/text_shape.phn "
        "--train_shape_file a/speech_shape",
    ],
)
def test_espnet_sorts_by_the_first_shape_file(preview, setting):
    corpus = wb.Corpus.from_lengths([498, 398, 298, 198], [50, 20, 45, 15])
    assert sorted(preview(corpus, "espnet2", setting)[0]) == [[0, 2], [1, 3]]


def test_espnet_s_shape_files_say_what_they_count(files):
    config = NUMEL + "config: gone.yaml\ntrain_shape_file: [speech_shape, text_shape.bpe]"
    texts = {"c.yaml": config, "speech_shape": "a 80000\n", "text_shape.bpe": "a 9,300\n"}
    strategy = wb.from_toolkit("espnet2", files(texts))
    assert (strategy.feats_type, strategy.vocab_size) == ("raw", 300)
    strategy = wb.from_toolkit("espnet2", files(texts | {"speech_shape": "a 500,83\n"}))
    assert (strategy.feats_type, strategy.input_size) == (None, 83)


def test_espnet_counts_samples_if_the_corpus_s_shape_file_did(files):
    path = files({"speech_shape": "".join(f"u{k} 8200\n" for k in range(6))})
    corpus = wb.read(path, unit="samples", sample_rate=8000)
    strategy = wb.from_toolkit("espnet2", {"batch_type": "length", "batch_bins": 17_000})
    assert sizes(corpus, strategy) == [3, 3]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("./mt.sh --feats_type raw --src_nbpe 7 --tgt_nbpe 9 --mt_config", (7, 9, "target")),
        ("./mt.sh --token_joint true --src_nbpe 7 --tgt_nbpe 9 --mt_config", (9, 9, "target")),
        ("./asr2.sh --src_nbpe 7 --tgt_nbpe 9 --asr_config", (7, 9, "input")),
        ("./lm.sh --nbpe 9 --lm_config", (None, 9, "target")),
    ],
)
def test_espnet_s_recipes_of_text_count_tokens(files, text, command, expected):
    strategy = wb.from_toolkit("espnet2", files({"run.sh": f"{command} a.yaml", "a.yaml": NUMEL}))
    assert (strategy.input_size, strategy.vocab_size, strategy.sort_by) == expected
    assert sum(sizes(text, strategy)) == len(text)
    assert [row["status"] for row in strategy.listing if row["value"] == "a.yaml"] == ["used"]


def test_an_espnet_language_model_counts_its_tokens_by_the_vocabulary():
    config = "lm: transformer\nbatch_type: numel\nbatch_bins: 250"
    strategy = wb.from_toolkit("espnet2", config, vocab_size=10)
    assert sizes(wb.Corpus.from_lengths([10] * 6, unit="tokens"), strategy) == [3, 3]


def test_mt_sh_counts_both_vocabularies(files):
    texts = {"run.sh": "./mt.sh --src_nbpe 70 --tgt_nbpe 90 --mt_config a.yaml", "a.yaml": NUMEL}
    strategy = wb.from_toolkit("espnet2", files(texts))
    assert (strategy.input_size, strategy.vocab_size, strategy.sort_by) == (70, 90, "target")


@pytest.mark.parametrize(
    ("toolkit", "setting", "other"),
    [
        ("espnet2", "backend: pytorch\nbatch-size: 32\nmaxlen-in: 512", "ESPnet1"),
        ("espnet2", "batch-bins: 15000000\nsortagrad: 0\naccum-grad: 4", "ESPnet1"),
        (
            "espnet2",
            "accum_grad: 4\ndataset_conf: {filter_conf: {max_length: 9}}",
            "WeNet or FunASR",
        ),
        (
            "espnet2",
            "dataset_conf: {batch_sampler: BatchSampler, batch_size: 9}",
            "WeNet or FunASR",
        ),
        ("lhotse", {"batch_duration": 600, "max_duration": 20}, "nemo"),
        ("fairseq", NUMEL + "batch_size: 20", "espnet2"),
    ],
)
def test_another_toolkit_s_setting_is_refused_by_that_toolkit_s_name(toolkit, setting, other):
    with pytest.raises(wb.WorkbenchError, match=f"a setting of {other}, not of {toolkit}"):
        wb.from_toolkit(toolkit, setting)


@pytest.fixture
def in_samples(files):
    """A manifest of fairseq's whose n_frames are samples: 32 utterances of 5 s."""
    text = "the boat left the harbour at dawn and came back in the evening"
    rows = "".join(f"u{k}\tu{k}.wav\t80000\t{text}\n" for k in range(32))
    return wb.read(files({"train.tsv": "id\taudio\tn_frames\ttgt_text\n" + rows}))


RAW = "fairseq-train data --task speech_to_text --max-tokens 640000 --max-source-positions 640000"


def test_fairseq_counts_samples_where_its_manifest_does(in_samples):
    strategy = wb.from_toolkit("fairseq", RAW)
    assert sizes(in_samples, strategy) == [8] * 4
    assert "640,000 padded samples" in strategy.explain(in_samples)
    assert "1.00 of the budget" in strategy.explain(in_samples)


def test_an_export_to_fairseq_counts_samples_where_its_manifest_does(in_samples):
    export = wb.to_toolkit(wb.Balanced(4000), in_samples, "fairseq")
    assert export.setting["max_tokens"] == 640_000
    assert export.setting["max_source_positions"] >= 80_000
    assert export.plan.batches.sizes.tolist() == [8] * 4


def test_fairseq_s_data_config_or_a_keyword_says_that_it_counts_samples(files):
    corpus = wb.Corpus.from_lengths([500] * 16)
    texts = {"run.sh": f"{RAW} --config-yaml c.yaml", "data/c.yaml": "use_audio_input: true"}
    assert sizes(corpus, wb.from_toolkit("fairseq", files(texts))) == [8, 8]
    assert sizes(corpus, wb.from_toolkit("fairseq", RAW, length_unit="samples")) == [8, 8]
    with pytest.warns(wb.WorkbenchWarning, match="looks like samples"):
        assert sizes(corpus, wb.from_toolkit("fairseq", RAW)) == [16]


@pytest.mark.parametrize(
    ("task", "unit", "expected"),
    [
        ("hubert_pretraining", "frames", [2, 2, 2]),
        ("audio_pretraining", "frames", [2, 2, 2]),
        ("simul_speech_to_text", "frames", [6]),
        ("translation_lev", "tokens", [6]),
    ],
)
def test_fairseq_s_tasks_count_as_their_datasets_do(task, unit, expected):
    setting = f"task: {{_name: {task}, fine_tuning: true}}\ndataset: {{max_tokens: 32000}}"
    corpus = wb.Corpus.from_lengths([100] * 6, unit=unit)
    assert sizes(corpus, wb.from_toolkit("fairseq", setting)) == expected


def test_wav2vec_leaves_out_short_audio_and_counts_long_audio_as_cropped():
    text = "--task audio_pretraining --max-tokens 64000 --min-sample-size 8000"
    with pytest.warns(wb.WorkbenchWarning, match="shows it whole"):
        strategy = wb.from_toolkit("fairseq", text, max_sample_size=32_000)
    assert sizes(wb.Corpus.from_lengths([900, 900, 100, 100, 100, 49]), strategy) == [2, 3]


def test_fairseq_s_language_models_are_previewed_with_one_sentence_a_row():
    text = "--task language_modeling --max-tokens 40"
    with pytest.raises(wb.WorkbenchError, match="joins sentences into blocks"):
        wb.from_toolkit("fairseq", text)
    strategy = wb.from_toolkit("fairseq", f"{text} --sample-break-mode eos")
    assert sizes(wb.Corpus.from_lengths([9] * 8, unit="tokens"), strategy) == [4, 4]


def test_a_hydra_command_overrides_its_config_and_that_its_defaults(files):
    texts = {
        "run.sh": "asr/train.py --config-path ../conf -cn big size=8 ~model.train_ds.drop_last",
        "asr/train.py": "",
        "conf/big.yaml": "defaults: [base, {trainer: many}, _self_]\nsize: 4\n"
        "model: {train_ds: {batch_size: '${size}', most: 17, max_duration: '${.most}'}}",
        "conf/base.yaml": "model: {train_ds: {batch_size: 1, shuffle: true, drop_last: true}}",
        "conf/trainer/many.yaml": "devices: 4",
    }
    strategy = wb.from_toolkit("nemo", files(texts))
    assert strategy.setting == {"batch_size": 8, "max_duration": 17, "shuffle": True}
    assert strategy.world_size == 4


def test_nemo_s_nested_loader_keys_are_read():
    inner = {"dataset": {"max_duration": 15}, "dataloader_params": {"batch_size": 32}}
    strategy = wb.from_toolkit("nemo", {"model": {"train_ds": inner, "dataset": {"shuffle": None}}})
    assert strategy.setting == {"batch_size": 32, "max_duration": 15, "shuffle": True}


def test_nemo_reads_batch_size_alone_with_lhotse_off():
    keys = {"batch_size": 8, "use_lhotse": False, "use_bucketing": True, "batch_duration": 400}
    with pytest.warns(wb.WorkbenchWarning, match="NeMo ignores batch_duration"):
        strategy = wb.from_toolkit("nemo", {"model": {"train_ds": keys}})
    assert sizes(wb.Corpus.from_lengths([100] * 16), strategy) == [8, 8]


def test_nemo_shuffles_by_default_and_always_on_several_ranks(preview):
    corpus = wb.Corpus.from_lengths(np.arange(100, 132))

    def in_order(world_size, **keys):
        first = preview(corpus, "nemo", train_ds(**keys), world_size)[0][0]
        return sorted(first) == list(range(0, 4 * world_size, world_size))

    assert in_order(1, batch_size=4, shuffle=False)
    assert not in_order(1, batch_size=4)
    assert not in_order(2, batch_size=4, shuffle=False)


HPARAMS = """
batch_size: 4
dynamic_batching: False
train_dataloader_opts: {batch_size: !ref <batch_size> * 2, drop_last: True, shuffle: True}
dynamic_batch_sampler: {max_batch_len: 90, num_buckets: 5, shuffle_ex: False}
"""


def test_a_speechbrain_command_overrides_its_hparams_and_their_references(files):
    path = files({"run.sh": "python train.py a.yaml --batch_size=6", "a.yaml": HPARAMS})
    plain = wb.from_toolkit("speechbrain", path)
    assert (plain.batch_size, plain.shuffle, plain.drop_last) == (12, True, True)
    dynamic = wb.from_toolkit("speechbrain", path, dynamic_batching=True)
    assert (dynamic.max_batch_length, dynamic.shuffle, dynamic.drop_last) == (90, False, False)


def test_a_switch_of_speechbrain_s_does_not_hide_the_hparams_file(files):
    path = files({"run.sh": "python train.py --debug a.yaml --batch_size 6", "a.yaml": HPARAMS})
    assert wb.from_toolkit("speechbrain", path).batch_size == 12


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("seconds_per_batch: 9\ntrain_num_buckets: 7", {"max_batch_length": 9, "num_buckets": 7}),
        ("dataloader_opts: {train: {batch_size: 4, shuffle: true}}", {"batch_size": 4}),
        ("train_dataloader_kwargs: {batch_size: 4}", {"batch_size": 4, "shuffle": False}),
    ],
)
def test_speechbrain_s_recipes_have_other_names_for_keys(setting, expected):
    assert wb.from_toolkit("speechbrain", setting).setting == expected


def test_an_augmenter_that_adds_rows_is_listed_as_such():
    strategy = wb.from_toolkit("speechbrain", "batch_size: 4\naugment: {concat_original: true}")
    assert "adds rows to a batch" in strategy.explain()


def test_speechbrain_s_budget_in_feature_frames_becomes_seconds():
    keys = {"feats_hop_size": 0.01, "max_batch_len": 20_000, "num_buckets": 20}
    with pytest.warns(wb.WorkbenchWarning, match="which is 200 s"):
        strategy = wb.from_toolkit("speechbrain", {"dynamic_batch_sampler": keys})
    assert strategy.max_batch_length == 200


def test_the_files_of_accelerate_and_the_trainer_are_read(files):
    texts = {
        "run.sh": "accelerate launch --config_file many.yaml run.py args.json",
        "many.yaml": "num_processes: 4",
        "args.json": '{\n\t"per_device_train_batch_size": 16, "accelerator_config": "a.json"}',
        "a.json": '{"split_batches": true}',
    }
    strategy = wb.from_toolkit("transformers", files(texts))
    assert (strategy.world_size, strategy.item_cap) == (4, 4)


def train_ds(**keys):
    return {"model": {"train_ds": {"batch_size": 32, **keys}}}


@pytest.mark.parametrize(
    ("toolkit", "setting", "message"),
    [
        ("nemo", train_ds(is_tarred=True, manifest_filepath=[["a"], ["b"]]), "length buckets"),
        ("nemo", "batch_size=4 manifest_filepath=[[a_{0..3}],[b_{0..3}]]", "length buckets"),
        ("nemo", train_ds(use_lhotse=True, manifest_filepath=[["a", 2], ["b", 1]]), "by weight"),
        ("nemo", train_ds(use_lhotse=True, input_cfg="mix.yaml"), "input_cfg"),
        ("nemo", train_ds(batch_duration=400), "no use_lhotse"),
        ("nemo", train_ds() | {"max_duration": 9}, "outside train_ds"),
        ("nemo", train_ds() | {"trainer": {"devices": -1}}, "-1 is no number of ranks"),
        ("nemo", train_ds() | {"defaults": ["base"]}, "cannot find base.yaml"),
        ("nemo", train_ds(sampler={"batch_size": 9}), "train_ds.sampler.batch_size"),
        ("nemo", "python a.py model.train_ds.batch_size=4", "the config that a.py loads"),
        ("espnet2", "encoder: conformer\nbatch_size: 32", 'pass feats_type="raw"'),
        ("espnet2", "./asr.sh --speed_perturb_factors '0.9 1.1'", "speed_perturb_factors"),
        ("espnet2", "./asr.sh --num_splits_asr 4", "num_splits_asr"),
        ("espnet2", "./enh.sh --enh_args '--batch_size 8'", "enh.sh"),
        ("espnet2", "frontend: embed\nbatch_size: 8", 'pass sort_by="target"'),
        ("espnet2", "./st.sh --ngpu 1", "source transcripts"),
        ("espnet2", {"batch_size": 8, "num_iters_per_epoch": 500}, "num_iters_per_epoch"),
        ("espnet2", {"train_shape_file": ["speech_mix", "speech_ref1"]}, "speech_ref1"),
        ("espnet2", "tts: vits\nbatch_size: 8", "pass fs="),
        ("espnet2", "separator: rnn\nfs: 8k\nbatch_type: length", "each reference signal"),
        ("espnet2", "--batch_size 8 --train_shape_file gone/speech_shape", "pass feats_type="),
        ("espnet2", "if a; then o='--fs 8k'; fi\n./asr.sh --ngpu 1 $o", "$o"),
        ("nemo", train_ds(audio_duration=4.0), "cuts its audio"),
        ("nemo", train_ds() | {"trainer": {"replace_sampler_ddp": False}}, "reads them all"),
        ("nemo", train_ds(trim_silence=True), "trim_silence"),
        ("nemo", train_ds(augmentor={"speed": {"prob": 0.5}}), "augmentor.speed"),
        ("espnet2", "./asr.sh --ngpu 1 --num_ref 2", "num_ref"),
        ("espnet2", "./mt.sh --ngpu 1 --num_ref 2", "num_ref"),
        ("transformers", "--per_device_train_batch_size 8 --max_train_samples 9", "keeps only"),
        ("icefall", "./train.py --giga-prob 0.9", "other datasets"),
        ("icefall", "./train.py --filter-max-duration 14", "corpus.select"),
        ("icefall", "./pretrain.py --accum-grad 4", "an update has so many"),
        ("icefall", "./decode.py --max-duration 600", "does not train"),
        ("speechbrain", {"batch_size": 8, "dynamic_mixing": True}, "dynamic_mixing"),
        ("fairseq", "--task mine --max-tokens 9", "'mine' is previewed as translation"),
        ("fairseq", "--task multilingual_translation --max-tokens 9", "batches may differ"),
        ("fairseq", "--max-tokens 9 --update-freq 1 4", "changes by epoch"),
        ("speechbrain", "batch_size: 8\ndataloader_opts: !include:a.yaml", "dataloader_opts"),
        ("speechbrain", {"batch_size": 8, "sentence_len": 3}, "sentence_len"),
        ("transformers", "--per_device_train_batch_size 8 --block_size 512", "block_size"),
    ],
)
def test_what_the_preview_does_not_follow_is_named(toolkit, setting, message):
    with pytest.warns(wb.WorkbenchWarning, match=re.escape(message)):
        strategy = wb.from_toolkit(toolkit, setting)
    assert message in " ".join(strategy.explain().split())


@pytest.mark.parametrize(
    ("toolkit", "setting"),
    [
        ("espnet2", "frontend: default\noptim: adam"),
        ("espnet2", "if a; then n=9; else n=8; fi\n./asr.sh --nbpe $n"),
        ("espnet2", "tts: vits\ntts_conf: {sampling_rate: 22050}\nbatch_size: 8"),
        ("nemo", train_ds(bucketing_weights="")),
        ("icefall", "./train.py --lr-batches 5 --start-batch 1 --concatenate-cuts f"),
        ("speechbrain", "batch_size: 8\nprogress_batch_sample_size: 3\ntrain: !ref <data>/a.csv"),
    ],
)
def test_ordinary_settings_raise_no_alarm(toolkit, setting):
    wb.from_toolkit(toolkit, setting)


@pytest.mark.parametrize(
    ("toolkit", "setting", "message"),
    [
        ("espnet2", "iterator_type: chunk", "takes sequence); pass iterator_type="),
        ("espnet2", NUMEL + "feats_type: extracted", "or else input_size"),
        (
            "nemo",
            {"train_ds": {"shuffle": True, "tokens_in_batch": 9}},
            "NeMo needs batch_duration",
        ),
        ("lhotse", "SimpleCutSampler(cuts, max_duration=args.most)", "pass max_duration="),
        ("wenet", "batch_size: 8", "unknown toolkit 'wenet'"),
    ],
)
def test_a_refusal_names_its_cause(toolkit, setting, message):
    with pytest.raises(wb.WorkbenchError, match=re.escape(message)):
        wb.from_toolkit(toolkit, setting)


@pytest.fixture
def slow_frames(files, tmp_path):
    """20 cuts of 2 s, in frames of 20 ms."""
    np.save(tmp_path / "f.npy", np.zeros((100, 4), np.float32))
    span = {"start": 0, "duration": 2.0}
    features = span | {"type": "fbank", "num_frames": 100, "num_features": 4, "frame_shift": 0.02}
    features |= {"storage_type": "numpy_files", "storage_path": ".", "storage_key": "f.npy"}
    cut = span | {"channel": 0, "supervisions": [], "features": features, "type": "MonoCut"}
    lines = (json.dumps({"id": f"c{k}"} | cut) for k in range(20))
    return wb.read(files({"cuts.jsonl": "\n".join(lines)}))


@pytest.mark.parametrize(
    ("toolkit", "setting"),
    [
        ("lhotse", "SimpleCutSampler(cuts, max_duration=10)"),
        ("nemo", {"batch_duration": 10}),
        ("speechbrain", {"max_batch_length": 10, "bucket_boundaries": [1, 2]}),
        ("espnet2", {"batch_type": "length", "batch_bins": 159_999, "feats_type": "raw"}),
        ("fairseq", {"task": "audio_finetuning", "max_tokens": 160_000}),
    ],
)
def test_seconds_and_samples_follow_the_corpus_s_frame_shift(slow_frames, toolkit, setting):
    strategy = wb.from_toolkit(toolkit, setting)
    assert sizes(slow_frames, strategy) == [5] * 4
    assert "1.00 of the budget" in strategy.explain(slow_frames)
    assert wb.plan(slow_frames, strategy).metrics()["peak"] == pytest.approx(1, abs=0.01)


def test_exports_follow_the_corpus_s_frame_shift(slow_frames):
    def setting(toolkit, strategy=None, **options):
        strategy = strategy or wb.Balanced(500)
        return wb.to_toolkit(strategy, slow_frames, toolkit, **options).setting

    assert setting("lhotse", hard_cap=False)["max_duration"] == 10
    assert setting("speechbrain")["max_batch_length"] == 10
    assert setting("nemo")["bucket_duration_bins"] == [2.06]
    assert setting("fairseq", wb.from_toolkit("lhotse", {"max_duration": 10}))["max_tokens"] == 500


def test_a_size_that_only_counts_under_a_missing_config_is_refused():
    command = "asr_train.py --config lost.yaml --batch_bins 500000"
    with pytest.raises(wb.WorkbenchError, match=r"cannot find lost\.yaml.*decides its batches"):
        wb.from_toolkit("espnet2", command)


def test_defaults_are_followed_to_any_depth(files):
    texts = {f"c{k}.yaml": f"defaults: [c{k + 1}]" for k in range(8)}
    texts["c0.yaml"] += "\nmodel: {train_ds: {batch_size: 4}}"
    texts["c8.yaml"] = "model: {train_ds: {drop_last: true}}"
    assert wb.from_toolkit("nemo", files(texts)).drop_last
