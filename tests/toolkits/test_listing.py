"""An imported setting says which keys it used, defaulted and left aside."""

import dataclasses
import json

import workbench as wb

COMMAND = "torchrun --nproc_per_node 4 train.py --max-duration 300 --lr 1 --bucketing-sampler 1"


def rows(strategy):
    return {row["key"]: (row["value"], row["status"], row["source"]) for row in strategy.listing}


def test_the_listing_is_plain_data_with_each_key_s_source():
    strategy = wb.from_toolkit("icefall", COMMAND, shuffle=False)
    assert json.loads(json.dumps(strategy.listing)) == strategy.listing
    assert rows(strategy).items() >= {
        ("max_duration", (300, "used", "the command")),
        ("sampler", ("DynamicBucketingSampler", "used", "the command, as bucketing_sampler")),
        ("shuffle", (False, "used", "a keyword")),
        ("world_size", (4, "used", "nproc_per_node=4")),
        ("num_buckets", (30, "default", "icefall's")),
        ("sync_buckets", (True, "default", "Lhotse's")),
        ("lr", (1, "left aside", "the command")),
    }


def test_keys_that_are_overridden_or_without_effect_are_left_aside(files):
    command = "./asr.sh --asr_config a.yaml --asr_args '--accum_grad 2'"
    config = "batch_type: length\nbatch_bins: 9\nbatch_size: 4"
    path = files({"run.sh": command, "a.yaml": config})
    strategy = wb.from_toolkit("espnet2", path, batch_bins=5)
    assert rows(strategy)["batch_type"] == ("length", "used", "a.yaml")
    assert rows(strategy)["accum_grad"] == (2, "used", "asr_args")
    assert rows(strategy)["feats_type"] == ("raw", "default", "asr.sh's")
    assert {row["key"]: row["why"] for row in strategy.listing if row["why"]} == {
        "batch_size": "the other keys leave it no effect",
        "batch_bins": "a keyword overrides it",
    }


def test_a_key_that_is_changed_later_does_not_keep_its_source():
    strategy = dataclasses.replace(wb.from_toolkit("icefall", COMMAND), num_buckets=5)
    assert rows(strategy)["num_buckets"] == (5, "used", "set after the import")


def test_a_loader_s_state_does_not_hold_the_rest_of_the_config():
    strategy = wb.from_toolkit("icefall", COMMAND)
    assert strategy.arguments == eval(repr(strategy)).arguments


def test_the_text_and_the_html_have_the_listing():
    strategy = wb.from_toolkit("icefall", COMMAND)
    for form in (strategy.explain(), strategy._repr_html_().replace("&#x27;", "'")):
        words = " ".join(form.split())
        assert "max_duration=300 (the command)" in words
        assert "drop_last=True (icefall's)" in words
        assert "lr (no effect" in words


def test_a_user_s_text_is_escaped_in_the_html(recwarn):
    keys = {"max_tokens": 9, "task": "a & <i", "<b>": 1, "<u>_batch": 1}
    html = wb.from_toolkit("fairseq", keys)._repr_html_()
    assert "&lt;b&gt;" in html and "&lt;u&gt;_batch" in html
    assert "<u>" not in html and "& <i" not in html
