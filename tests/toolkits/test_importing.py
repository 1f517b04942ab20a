"""Reading a setting as its users write it, and saying what it means."""

import pickle
import re

import numpy as np
import pytest

import workbench as wb

NEMO = """
name: FastConformer
model:
  sample_rate: 16000
  longest: 20
  train_ds:
    manifest_filepath: ???
    use_lhotse: true
    batch_duration: 600
    max_duration: ${model.longest}
    bucketing_strategy: synced_randomized
    bucketing_batch_size: null
  validation_ds:
    batch_size: 16
trainer:
  devices: 4
  num_nodes: 2
  accumulate_grad_batches: 3
"""
SPEECHBRAIN = """
dynamic_batching: True
max_batch_length_train: 500
max_batch_length_val: 100
num_bucket: 200
dynamic_batch_sampler_train:
  max_batch_length: !ref <max_batch_length_train>
  num_buckets: !ref <num_bucket>
dynamic_batch_sampler_valid:
  max_batch_length: !ref <max_batch_length_val>
model: !new:torch.nn.ModuleList
  - [!ref <CNN>]
"""
WRITTEN = [
    ("lhotse", "DynamicBucketingSampler(cuts, max_duration=200, shuffle=True, seed=seed)",
     {"max_duration": 200, "shuffle": True}, 1),
    ("icefall", "./train.py --world-size 4 --max-duration 300 \\\n --bucketing-sampler 0",
     {"sampler": "SimpleCutSampler", "max_duration": 300, "shuffle": True}, 4),
    ("NeMo", NEMO,
     {"use_lhotse": True, "batch_duration": 600, "max_duration": 20, "accumulate_grad_batches": 3},
     8),
    ("nemo", "++model.train_ds.batch_duration=90 trainer.devices=[0,1]",
     {"batch_duration": 90}, 2),
    ("espnet", "batch_type: numel\nbatch_bins: 35000000\nfrontend: default\ntoken_list: [a, b]",
     {"batch_type": "numel", "batch_bins": 35_000_000, "feats_type": "raw", "vocab_size": 2}, 1),
    ("espnet2", "./asr.sh --ngpu 2 --fs 8k --feats_type raw --asr_args '--batch_size 64'",
     {"batch_size": 64, "feats_type": "raw", "fs": 8000, "min_wav_duration": 0.1,
      "max_wav_duration": 20}, 2),
    ("speechbrain", SPEECHBRAIN,
     {"dynamic_batching": True, "max_batch_length": 500, "num_buckets": 200}, 1),
    ("fairseq", "fairseq-train data --max-tokens=4096 --max-sentences 64 --max-tokens-valid 9",
     {"max_tokens": 4096, "batch_size": 64}, 1),
    ("fairseq", '{"dataset": {"max_tokens": 3200}, "optimization": {"update_freq": [4]}}',
     {"max_tokens": 3200, "update_freq": 4}, 1),
    ("lhotse", {"max_duration": np.float32(50), "duration_bins": np.array([1.5, 4])},
     {"max_duration": 50, "duration_bins": [1.5, 4]}, 1),
]  # fmt: skip


@pytest.mark.parametrize(("toolkit", "written", "keys", "ranks"), WRITTEN, ids=range(len(WRITTEN)))
def test_a_setting_is_read_as_written_and_its_repr_rebuilds_it(toolkit, written, keys, ranks):
    strategy = wb.from_toolkit(toolkit, written)
    assert (strategy.setting, strategy.world_size) == (keys, ranks)
    assert eval(repr(strategy)) == strategy == pickle.loads(pickle.dumps(strategy))


def test_a_setting_of_nothing_but_defaults_has_a_repr_that_rebuilds_it():
    strategy = wb.from_toolkit("espnet2", {"batch_size": 20})
    assert eval(repr(strategy)) == strategy


def test_a_file_is_read_and_keywords_override_it(tmp_path):
    (path := tmp_path / "config.yaml").write_text(NEMO)
    strategy = wb.from_toolkit("nemo", path, world_size=2, batch_duration=100)
    assert (strategy.batch_duration, strategy.max_duration, strategy.world_size) == (100, 20, 2)


def test_nothing_in_a_setting_is_executed(tmp_path):
    made = tmp_path / "made"
    tagged = f"max_tokens: 9\nx: !!python/object/apply:os.mkdir ['{made}']"
    called = f"DynamicCutSampler(cuts, max_cuts=9, seed=__import__('os').mkdir('{made}'))"
    assert wb.from_toolkit("fairseq", tagged).max_tokens == 9
    assert wb.from_toolkit("lhotse", called).max_cuts == 9
    assert not made.exists()


@pytest.mark.parametrize(
    ("toolkit", "setting", "message"),
    [
        ("lhotze", {"max_duration": 9}, "did you mean 'lhotse'"),
        ("lhotse", {"max_duraton": 9}, "did you mean 'max_duration'"),
        ("lhotse", {"max_duration": -1}, "max_duration cannot be -1"),
        ("lhotse", {"shuffle": True}, "needs either max_duration"),
        ("lhotse", {"max_duration": 9, "duration_bins": [3, 1]}, "must rise"),
        ("lhotse", {"max_seq_len_buckets": [1], "batch_sizes": [2, 1]}, "one of each"),
        ("lhotse", "DynamicCutSampler(cuts, max_duration=args.most)", "cannot be 'args.most'"),
        ("lhotse", "DynamicCutSampler(cuts, **options)", "hides its keys"),
        ("lhotse", "absent.yaml", "cannot read the config file absent.yaml"),
        ("lhotse", "just words", "cannot read the setting"),
        ("lhotse", 200, "a setting is a mapping"),
        ("nemo", {"max_duration": 20}, "only leaves out long utterances"),
        ("nemo", {"batch_duration": 9, "use_lhotse": False}, "set use_lhotse to true"),
        ("nemo", {"batch_duration": 9, "perturb_speed": True}, "cannot be previewed"),
        ("nemo", {"batch_duration": 9, "bucket_duration_bins": [[1, 2]]}, "with bucket_batch_size"),
        ("espnet2", {"batch_type": "bins"}, "the preview takes folded, length"),
        ("espnet2", {"batch_type": "numel", "vocab_size": 9}, 'pass feats_type="raw"'),
        ("espnet2", {"batch_type": "numel", "input_size": 80}, "pass vocab_size"),
        ("speechbrain", {"max_batch_length": 9}, "with num_buckets or bucket_boundaries"),
        ("speechbrain", {"batch_size": 9, "length_func": "len"}, "pass length_unit"),
        ("fairseq", {"lr": 0.1}, "no fairseq batch key among lr"),
        ("fairseq", {"max_tokens": 1.5}, "max_tokens cannot be 1.5"),
    ],
)
def test_a_bad_setting_is_refused_with_the_fix(toolkit, setting, message):
    with pytest.raises(wb.WorkbenchError, match=re.escape(message)):
        wb.from_toolkit(toolkit, setting)


def test_a_batch_key_that_is_not_the_toolkit_s_is_pointed_out():
    with pytest.warns(wb.WorkbenchWarning, match="my_bucket_trick"):
        strategy = wb.from_toolkit("lhotse", {"max_duration": 9, "my_bucket_trick": 3, "lr": 1})
    assert explained(strategy)["Warning"].startswith("my_bucket_trick is not in the preview")


def explained(strategy, corpus=None):
    rows = re.split(r"\n  (?=\S)", strategy.explain(corpus))[1:]
    return {row[:12].strip(): " ".join(row[12:].split()) for row in rows}


@pytest.mark.parametrize(
    ("toolkit", "setting", "counts", "scope", "cap"),
    [
        ("lhotse", {"max_duration": 200}, "padded seconds", "per rank", "no"),
        ("nemo", {"batch_duration": 200}, "padded seconds", "per rank", "no"),
        (
            "nemo",
            {"bucket_duration_bins": [9], "bucket_batch_size": [4]},
            "items",
            "per rank",
            "yes",
        ),
        ("espnet2", {"batch_type": "length"}, "padded bins", "global", "no"),
        ("espnet2", {"batch_size": 8}, "is items", "global", "no"),
        ("speechbrain", {"max_batch_length": 9, "num_buckets": 3}, "padded to", "per rank", "yes"),
        ("fairseq", {"max_tokens": 9, "task": "translation"}, "longest side", "per rank", "yes"),
    ],
)
def test_an_explanation_gives_the_unit_the_scope_and_whether_it_is_a_cap(
    toolkit, setting, counts, scope, cap
):
    rows = explained(wb.from_toolkit(toolkit, setting))
    assert counts in rows["Counts"]
    assert rows["Scope"].startswith(scope)
    assert rows["Cap"].startswith(cap)


@pytest.mark.parametrize(
    ("toolkit", "setting", "ranks", "per_rank", "per_update"),
    [
        ("espnet2", {"batch_size": 64, "accum_grad": 2}, 1, "64 items", "128 items"),
        ("espnet2", {"batch_size": 64, "accum_grad": 2}, 4, "16 items", "128 items"),
        ("lhotse", {"max_duration": 200}, 1, "200 padded seconds", "200 padded seconds"),
        ("lhotse", {"max_duration": 200}, 4, "200 padded seconds", "800 padded seconds"),
    ],
)
def test_more_ranks_show_in_the_sizes_per_rank_and_per_update(
    toolkit, setting, ranks, per_rank, per_update
):
    rows = explained(wb.from_toolkit(toolkit, setting, world_size=ranks))
    assert rows["Per rank"].startswith(per_rank)
    assert rows["Per update"].startswith(per_update)


def test_more_ranks_shorten_an_epoch_unless_the_batch_is_global():
    corpus = wb.Corpus.from_lengths([100] * 640)
    steps = {
        toolkit: [
            explained(wb.from_toolkit(toolkit, {"batch_size": 16}, world_size=w), corpus)["Here"]
            for w in (1, 4)
        ]
        for toolkit in ("espnet2", "fairseq")
    }
    assert [text.split()[0] for text in steps["espnet2"]] == ["40", "40"]
    assert [text.split()[0] for text in steps["fairseq"]] == ["40", "10"]


def test_an_explanation_on_a_corpus_gives_the_worst_batch():
    strategy = wb.from_toolkit("lhotse", "DynamicCutSampler(cuts, max_duration=50)")
    rows = explained(strategy, wb.Corpus.from_lengths([100] * 5 + [2000]))
    assert rows["Worst batch"] == "6 × 2,000 = 12,000 padded frames on one rank, 2.40 of the budget"


def test_a_global_batch_is_shared_among_the_ranks_of_the_plan():
    corpus, setting = wb.Corpus.from_lengths([100] * 64), {"batch_type": "sorted", "batch_size": 16}
    plan = wb.plan(corpus, wb.from_toolkit("espnet2", setting), world_size=4)
    assert plan.steps == 4 and {len(batch) for batch in plan.batches} == {4}
