"""A short setting that stands for a vast one is refused. Each would still end if it were not."""

import pytest

import workbench as wb

LEVELS = range(1, 7)


def nested(first, level):
    """Each key refers eight times to the one before."""
    lines = [f"k0: &k0 {first}", *(f"k{k}: &k{k} {level(f'k{k - 1}')}" for k in LEVELS)]
    return "\n".join([*lines, "batch_size: 8"])


def mapping(value):
    return "{" + ", ".join(f"{name}: {value}" for name in "abcdefgh") + "}"


VAST = {
    "aliases in mappings": nested("1", lambda k: mapping(f"*{k}")),
    "aliases in lists": nested("1", lambda k: f"[{', '.join([f'*{k}'] * 8)}]"),
    "merge keys": nested("{a: 1}", lambda k: f"{{<<: [{', '.join([f'*{k}'] * 8)}]}}"),
    "aliases under tags": nested("1", lambda k: f"!new:x {mapping(f'*{k}')}"),
    "a long text, often": f"a: &a {'x' * 9000}\nb: [{'*a, ' * 900}]\nbatch_size: 8",
    "a list in itself": "a: &a [*a]\nbatch_size: 8",
    "a merge of itself": "a: &a {<<: *a}\nbatch_size: 8",
    "deep lists": f"a: {'[' * 2000}{']' * 2000}\nbatch_size: 8",
    "deep JSON": f'{{"batch_size": 8, "a": {"[" * 2000}{"]" * 2000}}}',
    "JSON that Python can still read": f'{{"batch_size": 8, "a": {"[" * 600}{"]" * 600}}}',
    "deep by aliases": "k0: &k0 1\n" + "".join(f"k{k + 1}: &k{k + 1} [*k{k}]\n" for k in range(99)),
    "interpolation": nested("1", lambda k: str([f"${{{k}}}"] * 8)),
    "interpolated sections": "\n".join(
        [f"s0: {{{', '.join(f'a{i}: 1' for i in range(20))}}}", "batch_size: 8"]
        + [f"s{k}: " + str({f"a{i}": f"${{s{k - 1}}}" for i in range(20)}) for k in (1, 2, 3)]
    ),
    "arithmetic": nested("1", lambda k: "!ref " + " * ".join([f"<{k}>"] * 8)),
    "shell variables": "k0=x\n"
    + "".join(f"k{k}={f'$k{k - 1}' * 8}\n" for k in LEVELS)
    + "train.py --batch_size 8",
}


@pytest.mark.parametrize("name", VAST)
def test_it_is_refused_as_text_and_as_a_file(name, files):
    path = files({"run.sh" if "shell" in name else "config.yaml": VAST[name]})
    for setting in (VAST[name], path):
        with pytest.raises(wb.WorkbenchError, match="pass the batch keys alone"):
            wb.from_toolkit("speechbrain", setting)


def test_a_config_that_a_command_names_is_refused_too(files):
    path = files({"config.yaml": VAST["aliases in lists"]})
    with pytest.raises(wb.WorkbenchError, match=r"config\.yaml: by line \d, its aliases stand"):
        wb.from_toolkit("espnet2", f"asr_train.py --config {path}")


def test_defaults_that_name_each_other_are_refused(files):
    path = files({"a.yaml": "defaults: [a, a, a, a]\nmodel: {train_ds: {batch_size: 8}}"})
    with pytest.raises(wb.WorkbenchError, match="lead to over 200 configs"):
        wb.from_toolkit("nemo", path)


@pytest.mark.parametrize(
    "references",
    [
        [f"k{k}: !ref <k{k - 1}>" for k in range(1, 1500)],
        [f"k{k}: !ref <k{k - 1}> * <k{k - 1}>" for k in range(1, 10)],
    ],
    ids=["a long chain", "a vast number"],
)
def test_references_that_are_not_followed_to_their_end_give_no_value(references):
    last = references[-1].partition(":")[0]
    setting = "\n".join(["k0: 999999999999", *references, f"batch_size: !ref <{last}>"])
    with pytest.raises(wb.WorkbenchError, match=r"batch_size cannot be|pass the batch keys alone"):
        wb.from_toolkit("speechbrain", setting)


def test_ordinary_anchors_merges_and_references_are_read():
    setting = """
    size: &size 12
    longest: 20
    model:
      validation_ds: &usual {batch_size: *size, max_duration: "${longest}"}
      train_ds: {<<: *usual, drop_last: true}
    """
    strategy = wb.from_toolkit("nemo", setting)
    assert (strategy.batch_size, strategy.max_duration, strategy.drop_last) == (12, 20, True)


@pytest.mark.parametrize("name", ["aliases in mappings", "merge keys", "a list in itself"])
@pytest.mark.parametrize("reader", [wb.build_model, wb.read])
def test_a_config_and_a_manifest_are_held_to_the_same_rule(files, reader, name):
    with pytest.raises(wb.WorkbenchError, match=r"aliases stand for|holds itself"):
        reader(files({"vast.yaml": VAST[name]}))
