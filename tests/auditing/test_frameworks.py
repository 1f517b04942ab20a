"""Audits of a Trainer's loader and of Lhotse's, and a plan's batches as Lhotse's cuts."""

import json

import pytest
import transformers
from auditing.scripts import FRAMES, loader_of, pasted
from integrations import trainers
from torch.utils.data import DataLoader

import workbench as wb

pytestmark = pytest.mark.filterwarnings(r"ignore::UserWarning:lhotse\..*")


@pytest.mark.parametrize("whole", [False, True])
def test_a_trainer_trains_on_the_plan_after_pasting(tmp_path, clock, whole):
    teacher = trainers.plain(tmp_path)
    mine = trainers.plain(
        tmp_path, per_device_train_batch_size=3, num_train_epochs=1, dataloader_drop_last=whole
    )
    given = mine if whole else mine.get_train_dataloader()
    audit = wb.audit(given, lambda batch: clock.spend(*batch["input_ids"].shape))
    assert len(audit.corpus) == trainers.COUNT - whole
    pasted(audit, mine=mine, teacher=teacher)
    corpus = pasted(audit, mine=mine)["corpus"]  # as when the cell is run again
    assert corpus.input_lengths.tolist() == [length + 1 for length in trainers.LENGTHS]
    mine.train()
    assert mine.state.global_step == len(wb.plan(corpus, audit.strategy, seed=trainers.SEED))


def test_a_collator_that_joins_items_has_no_padding_and_keeps_joining(tmp_path):
    collator = transformers.DataCollatorWithFlattening()
    audit = wb.audit(trainers.plain(tmp_path, collator=collator, per_device_train_batch_size=4))
    assert audit.shares["padding"] == 0 and isinstance(audit.strategy, wb.Packed)


def test_a_loader_of_accelerate_gets_its_adapter():
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True)
    batches = accelerator.prepare(loader_of())
    after = pasted(wb.audit(batches), batches=batches, accelerator=accelerator)["batches"]
    assert isinstance(after, wb.integrations.AccelerateLoader)
    assert sum(len(batch[0]) for batch in after) == len(FRAMES)


@pytest.fixture
def lhotse():
    return pytest.importorskip("lhotse", reason="Lhotse is not installed; run `make peers`")


@pytest.fixture
def cuts(lhotse, clip):
    recording = lhotse.Recording.from_file(clip("long.wav", 6, rate=8000))
    made = [recording.to_cut().truncate(duration=t / 100).with_id(f"c{i}") for i, t in SOME]
    for cut in made:
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, "long", 0, cut.duration, text="a")]
    return lhotse.CutSet.from_cuts(made)


SOME = list(enumerate(FRAMES[:60].tolist()))


def reading(lhotse, sampler):
    samples = lhotse.dataset.AudioSamples()
    dataset = lhotse.dataset.K2SpeechRecognitionDataset(True, input_strategy=samples)
    return DataLoader(dataset, sampler=sampler, batch_size=None)


def ids(loader):
    return [[cut.id for cut in batch["supervisions"]["cut"]] for batch in loader]


@pytest.mark.parametrize(
    "kind", ["SimpleCutSampler", "DynamicBucketingSampler", "BucketingSampler"]
)
def test_lhotse_s_loader_is_predicted_and_keeps_its_filter_and_transforms(
    lhotse, cuts, clock, kind
):
    def step(batch):
        clock.spend(len(batch["inputs"]), batch["inputs"].shape[1] / 80)

    buckets = {} if kind.startswith("Simple") else {"num_buckets": 2}
    sampler = getattr(lhotse.dataset, kind)(cuts, max_duration=10, **buckets)
    sampler.filter(lambda cut: cut.duration > 0.5)
    loader = reading(lhotse, sampler.map(lambda batch: batch.modify_ids(str.upper)))
    audit = wb.audit(loader, step)
    after = pasted(audit, loader=pasted(audit, loader=loader)["loader"])["loader"]  # twice
    kept = sorted(f"C{i}" for i, frames in SOME if frames > 50)
    assert sorted(name for batch in ids(after) for name in batch) == kept
    gain = clock.epoch(loader, step) / clock.epoch(after, step)
    assert audit.gain == pytest.approx(gain, rel=0.05)


def test_cuts_that_the_dataset_pads_to_one_length_gain_nothing(lhotse, cuts):
    loader = reading(lhotse, lhotse.dataset.SimpleCutSampler(cuts, max_cuts=6))
    loader.dataset.cut_transforms = [lambda batch: batch.pad(duration=7)]
    audit = wb.audit(loader)
    assert audit.strategy.pad_to[0] == pytest.approx(700, abs=10) and not audit.is_worthwhile


def test_a_lhotse_dataset_gets_the_plan_s_cuts_and_resumes(lhotse, cuts):
    def sampler():
        return wb.Sampler(cuts, wb.Balanced(900), rank=1, world_size=2)

    first = sampler()
    first.set_epoch(3)
    plan = wb.plan(wb.lengths_of(cuts), wb.Balanced(900), world_size=2, epoch=3)
    planned = [sorted(plan.corpus.ids[batch]) for batch in plan.for_rank(1)]
    assert [*map(sorted, ids(reading(lhotse, first)))] == planned
    batches = iter(first)
    next(batches), next(batches)
    second = sampler()
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    second.set_epoch(3)
    assert [*map(sorted, ids(reading(lhotse, second)))] == planned[2:]
    assert len(list(second)) == len(planned)


def test_what_no_plan_can_stand_for_is_refused(lhotse, cuts):
    simple = lhotse.dataset.SimpleCutSampler(cuts, max_cuts=4)
    for source, message in [
        (cuts.repeat(), "without end"),
        (lhotse.dataset.ZipSampler(simple, simple), "ZipSampler does more"),
        (lhotse.CutSet([cut.move_to_memory() for cut in cuts]).repeat(1), "hold it all in memory"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.Sampler(source, wb.Balanced(900))
    with pytest.raises(wb.WorkbenchError, match="pass DataLoader"):
        wb.audit(simple)
    with pytest.raises(AttributeError, match=r"wb\.Sampler\(cuts, strategy\)"):
        next(iter(wb.Sampler(wb.lengths_of(cuts), wb.Balanced(900)))).sort_by_duration()
