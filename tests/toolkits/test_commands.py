"""A pasted command means what a shell and argparse make of it."""

import re

import pytest

import workbench as wb

pytestmark = pytest.mark.filterwarnings("error::workbench.WorkbenchWarning")


@pytest.mark.parametrize(
    "text",
    [
        "./train.py --max-duration 100 \\",
        "./train.py \\\r\n  --max-duration 100 \\\r\n",
        "./train.py \\  \n  --max-duration 100",
        "./train.py --lr 1\\\n--max-duration 1\\\n00",
        "./train.py --max-duration 100  # it's --max-duration 50 on small GPUs",
        "./train.py --exp-dir exp/#1 --max-duration=100",
        "./train.py --max-duration 50 --max-duration '100'",
        './train.py --max-duration "100" --note "not --max-duration 7"',
        "./train.py --max-dur 100",
        "./train.py --max-duration 0100 data",
        "$ OMP_NUM_THREADS=1 max_cuts=3 python train.py --max-duration 100",
        "```bash\n!python train.py --max-duration 100\n```",
        "nohup ./train.py --max-duration 100 >log 2>&1 &",
        "cd egs && ./train.py --max-duration 100 | tee --append log",
        "./train.py --max-duration 100\n./decode.py --max-duration 600",
        "./train.py --exp-dir <your folder> --max-duration 100",
        'most=100\n./train.py --max-duration "${most}" "$@"',
        "export most=100; most=7 ./train.py --max-duration $most",
        "./train.py --max-duration ${MOST:-100} --exp-dir $(dirname $0)/exp",
        'opts="--lr 1"\nopts+=" --max-duration 100"\n./train.py $opts',
        "if [ $stage -le 1 ]; then\n most=100\n ./train.py --max-duration $most\nfi",
        "cat <<EOF\nit's --max-duration 7\nEOF\n./train.py --max-duration 100",
        "```yaml\nmax_duration: 100\n```",
        "--seed 1\n--max-duration 100",
        "shuffle=true max_duration=100",
    ],
)
def test_a_command_is_read_as_a_shell_and_argparse_would(text):
    strategy = wb.from_toolkit("lhotse", text)
    assert (strategy.max_duration, strategy.max_cuts) == (100, None)


def test_a_switch_takes_no_value_and_the_last_of_two_names_wins():
    text = "fairseq-train --batch-size 1 --max-sentences 2 --batch-size 3 --grouped-shuffling data"
    assert wb.from_toolkit("fairseq", text).setting == {"batch_size": 3, "grouped_shuffling": True}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("./train.py --max-duration $MOST", "cannot be '$MOST'"),
        ("most=9\n./train.py --max-duration '$most'", "pass max_duration="),
        ("a=1\nif big; then a=2; fi\n./train.py --max-duration $a", "cannot be '$a'"),
        ("a=1\nif b; then a=2; else a=1; fi\n./train.py --max-duration $a", "cannot be '$a'"),
        ("a=1\ncase $b in x) a=2;; y) a=1;; esac\n./train.py --max-duration $a", "cannot be '$a'"),
        ("a=1\n[ -d x ] && a=2\n./train.py --max-duration $a", "cannot be '$a'"),
        ("for a in 1 2; do ./train.py --max-duration $a; done", "cannot be '$a'"),
        ("./train.py --max-duration $((2 * 50))", "cannot be '$((2 * 50))'"),
        ("./train.py --num-buckets $N", "pass num_buckets="),
        ("./train.py --max-duration 9\n --num-buckets 5", "end the command before --num-buckets"),
        ("./train.py --lr 9 \\\n# --seed 1 \\\n --num-buckets 5", "remove any comment between"),
        ("most = 50\nSimpleCutSampler(cuts, max_duration=most)", "pass max_duration="),
        ("./train.py --max-duration 1\n./train.py --max-duration 2", "2 commands"),
        ("./train.py --max-duration 1 \\\n --name 'open", "the ' on line 2 is not closed"),
    ],
)
def test_what_the_text_leaves_open_is_refused_by_name(text, message):
    with pytest.raises(wb.WorkbenchError, match=re.escape(message)):
        wb.from_toolkit("lhotse", text)


def test_a_keyword_settles_a_variable():
    assert wb.from_toolkit("lhotse", "--max-duration $MOST", max_duration=9).max_duration == 9


def test_a_variable_that_may_hold_flags_gets_a_warning():
    with pytest.warns(wb.WorkbenchWarning, match=r"does not set \$EXTRA"):
        assert wb.from_toolkit("lhotse", "./train.py --max-duration 9 $EXTRA").num_buckets == 30


FLAGS = {
    "lhotse": "train.py --max-duration 9",
    "nemo": "-m train model.train_ds.batch_size=4",
    "espnet2": "-m espnet2.bin.asr_train --batch_size 64 --ngpu 1",
    "speechbrain": "train.py --batch_size=4",
    "fairseq": "$(which fairseq-train) data --max-tokens 4000",
    "transformers": "run.py --per_device_train_batch_size 4",
}


@pytest.mark.parametrize("toolkit", FLAGS)
@pytest.mark.parametrize(
    ("launcher", "ranks"),
    [
        ("torchrun --nproc_per_node=8 --nnodes=2", 16),
        ("torchrun --standalone --nnodes 2:2 --nproc-per-node 3", 6),
        ("python -m torch.distributed.run --nnodes 4", 4),
        ("python3 -m torch.distributed.launch --nproc_per_node 2", 2),
        ("CUDA_VISIBLE_DEVICES=0,1,5 torchrun --nproc-per-node gpu", 3),
        ("accelerate launch --num_processes 5", 5),
        ("deepspeed --num_gpus 4 --num_nodes 2", 8),
    ],
)
def test_a_launcher_gives_the_ranks_of_every_toolkit(toolkit, launcher, ranks):
    assert wb.from_toolkit(toolkit, f"{launcher} {FLAGS[toolkit]}").world_size == ranks


@pytest.mark.parametrize(
    ("toolkit", "setting", "ranks"),
    [
        ("nemo", 'model: {train_ds: {batch_size: 16}}\ntrainer: {devices: "2"}', 2),
        ("nemo", {"batch_size": 4, "trainer": {"devices": "0,2,3", "num_nodes": "2"}}, 6),
        ("nemo", {"batch_size": 4, "trainer": {"gpus": 2}}, 2),
        ("espnet2", {"batch_size": 8, "ngpu": 1, "dist_world_size": 4}, 4),
        ("espnet2", {"batch_size": 8, "ngpu": 0}, 1),
        ("fairseq", "CUDA_VISIBLE_DEVICES=0,1 fairseq-train data --max-tokens 9", 2),
        ("speechbrain", {"batch_size": 8, "nproc_per_node": 2, "nnodes": 3}, 6),
    ],
)
def test_a_setting_s_own_devices_give_the_ranks(toolkit, setting, ranks):
    assert wb.from_toolkit(toolkit, setting).world_size == ranks


@pytest.mark.parametrize(
    "launcher",
    [
        "torchrun --nproc_per_node=gpu",
        "torchrun --nproc_per_node auto",
        "torchrun --nproc_per_node 2 --nnodes=1:4",
        "torchrun --nproc_per_node=$GPUS",
        "accelerate launch",
        "srun python",
    ],
)
def test_an_open_number_of_ranks_is_pointed_out_unless_it_is_passed(launcher):
    text = f"{launcher} train.py --max-tokens 9"
    with pytest.warns(wb.WorkbenchWarning, match="of 1 rank; pass world_size="):
        assert wb.from_toolkit("fairseq", text).world_size == 1
    assert wb.from_toolkit("fairseq", text, world_size=4).world_size == 4


def test_visible_gpus_without_a_launcher_are_the_trainer_s_data_parallel():
    strategy = wb.from_toolkit("transformers", f"CUDA_VISIBLE_DEVICES=0,1 {FLAGS['transformers']}")
    assert (strategy.world_size, strategy.n_gpu) == (1, 2)


def test_a_call_gives_its_own_arguments_and_not_those_of_calls_within_it():
    text = "SimpleCutSampler(cuts.truncate(max_duration=5), 50, shuffle=True)"
    with pytest.warns(wb.WorkbenchWarning, match=r"not of cuts\.truncate"):
        assert wb.from_toolkit("lhotse", text).max_duration == 50
