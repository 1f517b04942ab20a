"""Fitting measurements, predicting plans, and saving the result."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from workbench.units import format_bytes, format_seconds, parse_bytes


def random_shapes(seed, count=48):
    sizes = np.exp(np.random.default_rng(seed).uniform(0, 1, (count, 3)) * np.log([60, 40, 50]))
    return (sizes * [1, 40, 4]).astype(int)


def test_the_fit_predicts_shapes_that_it_never_saw(cost, known):
    unseen = random_shapes(0).T
    assert cost.seconds_at(*unseen) == pytest.approx(known.seconds(*unseen), rel=1e-4)
    assert cost.bytes_at(*unseen) == pytest.approx(known.bytes(*unseen), rel=1e-4)


def test_the_fit_follows_a_bottleneck_that_moves():
    def seconds(n, t, u):  # launching kernels, or else computing
        return np.maximum(0.05, 2e-5 * n * t)

    shapes, unseen = random_shapes(0), random_shapes(1).T
    cost = wb.CostModel.fit(shapes, seconds(*shapes.T), np.ones(len(shapes)))
    assert cost.seconds_at(*unseen) == pytest.approx(seconds(*unseen), rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_fit_to_noise_never_falls_and_covers_the_large_peaks(known, seed):
    shapes = random_shapes(seed)
    noise = np.random.default_rng(seed).uniform(0.8, 1.2, (2, len(shapes)))
    cost = wb.CostModel.fit(
        shapes, known.seconds(*shapes.T) * noise[0], known.bytes(*shapes.T) * noise[1]
    )
    for step in np.eye(3):
        for at in (cost.seconds_at, cost.bytes_at):
            assert (at(*(shapes + step).T) >= at(*shapes.T)).all()
    large = cost.to_frame().query("not held_out and bytes >= bytes.max() / 2")
    assert (large.predicted_bytes >= large.bytes - 1).all()


def test_the_error_is_that_of_shapes_kept_out_of_the_fit(cost, known):
    held = cost.to_frame().held_out.to_numpy()
    seconds = known.seconds(*known.shapes.T) * np.where(held, 1.25, 1)
    spoilt = wb.CostModel.fit(known.shapes, seconds, known.bytes(*known.shapes.T))
    assert held.mean() == pytest.approx(0.25, abs=0.03)
    assert spoilt.time_pieces == cost.time_pieces
    assert spoilt.error["seconds"] == pytest.approx(0.2, abs=1e-4)
    assert spoilt.error["worst_bytes"] < 1e-4


def test_an_epoch_waits_for_the_slowest_rank_of_each_step(cost, known):
    corpus = wb.Corpus.from_lengths([100, 900, 500, 200], [10, 90, 50, 20])
    strategy = wb.from_toolkit("espnet2", {"batch_type": "unsorted", "batch_size": 2}, world_size=2)
    plan = wb.plan(corpus, strategy, world_size=2)
    assert cost.seconds(plan) == pytest.approx(
        known.seconds(1, 900, 90) + known.seconds(1, 500, 50)
    )
    assert cost.peak_bytes(plan) == pytest.approx(known.bytes(1, 900, 90))


def test_an_empty_plan_costs_nothing(cost, speech):
    plan = wb.plan(speech, wb.Balanced(1, oversize="skip"))
    assert (cost.seconds(plan), cost.peak_bytes(plan)) == (0, 0)


def test_a_plan_of_another_unit_or_no_plan_is_refused(cost):
    text = wb.plan(wb.Corpus.from_lengths([5], unit="tokens"), wb.FixedSize(1))
    with pytest.raises(wb.WorkbenchError, match=r"measured on frames, but .* counts tokens"):
        cost.seconds(text)
    with pytest.raises(wb.WorkbenchError, match=r"expected wb\.plan"):
        cost.peak_bytes(wb.Balanced(100))


def test_the_plot_marks_every_measurement(cost):
    for axes in cost.plot():
        dots = {line.get_label(): len(line.get_xdata()) for line in axes.get_lines()}
        assert (dots["fitted"], dots["held out"]) == (27, 9)


@pytest.mark.parametrize(
    ("shapes", "seconds", "message"),
    [
        (np.ones((3, 3)), np.ones(3), "at least 8 shapes"),
        (np.ones((9, 2)), np.ones(9), "at least 8 shapes"),
        (np.ones((9, 3)), np.ones(8), "for each shape"),
        (np.ones((9, 3)), [1] * 8 + [np.nan], "measurement 8"),
    ],
)
def test_bad_measurements_are_refused(shapes, seconds, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.CostModel.fit(shapes, seconds, np.ones(len(shapes)))


def test_a_saved_model_has_a_version_and_loads_equal(cost, tmp_path):
    cost.save(tmp_path / "cost.json")
    assert json.loads((tmp_path / "cost.json").read_text())["version"] == 2
    assert wb.CostModel.load(tmp_path / "cost.json") == cost


def with_packed(cost, known):
    """Packed batches cost twice as much."""
    shapes = known.shapes * 1.01
    doubled = 2 * known.seconds(*shapes.T), 2 * known.bytes(*shapes.T)
    return dataclasses.replace(cost, packed=wb.CostModel.fit(shapes, *doubled, packed=True))


def test_only_a_packed_plan_goes_by_the_packed_measurements(cost, known, speech, tmp_path):
    with_packed(cost, known).save(tmp_path / "cost.json")
    both = wb.CostModel.load(tmp_path / "cost.json")
    assert both == with_packed(cost, known)
    for strategy, times in (wb.Balanced(9000), 1), (wb.Packed(9000), 2):
        plan = wb.plan(speech, strategy)
        for own, padded in (both, cost), (both.scaled(3), cost.scaled(3)):
            assert own.seconds(plan) == pytest.approx(times * padded.seconds(plan), rel=1e-3)
            assert own.peak_bytes(plan) == pytest.approx(times * padded.peak_bytes(plan), rel=1e-3)


def test_a_model_of_version_1_predicts_packed_plans_from_padded_shapes(cost, tmp_path):
    cost.save(path := tmp_path / "cost.json")
    stored = json.loads(path.read_text()) | {"version": 1}
    del stored["packed"]
    path.write_text(json.dumps(stored))
    assert wb.CostModel.load(path) == cost


def test_a_saved_model_plans_without_torch(cost, tmp_path):
    cost.save(tmp_path / "cost.json")
    code = (
        "import sys, workbench as wb; cost = wb.CostModel.load(sys.argv[1]);"
        "found = wb.recommend(wb.demo.lengths('ami', 200), '8GiB', cost=cost);"
        "print(found.seconds > 0, 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "cost.json"])
    assert printed.split() == [b"True", b"False"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "version 3, but this release reads up to 2"),
        ({"version": None}, "no valid format version"),
        ({"time_pieces": [[1, 2]]}, "not a saved cost model"),
        ({"memory_pieces": [[-1] * 12]}, "not a saved cost model"),
        ({"measurements": []}, "not a saved cost model"),
    ],
)
def test_a_later_or_damaged_file_is_refused(cost, tmp_path, change, message):
    cost.save(path := tmp_path / "cost.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.CostModel.load(path)


def test_a_missing_or_truncated_file_is_refused(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="cannot read"):
        wb.CostModel.load(path := tmp_path / "cost.json")
    path.write_text('{"version": 1, "na')
    with pytest.raises(wb.WorkbenchError, match="not a saved cost model"):
        wb.CostModel.load(path)


def test_sizes_are_binary_or_decimal_as_written():
    written = ["24GiB", "24 GB", "1.5kib", "500M", 1e9]
    assert [parse_bytes(size) for size in written] == [24 * 2**30, 24e9, 1536, 5e8, 1e9]
    assert (format_bytes(1536), format_seconds(7200)) == ("1.5 KiB", "2.0 h")


@pytest.mark.parametrize("size", ["lots", "0GB", "-1GB", 0, float("inf"), None, True])
def test_a_bad_size_is_refused(size):
    with pytest.raises(wb.WorkbenchError, match="memory"):
        parse_bytes(size)
