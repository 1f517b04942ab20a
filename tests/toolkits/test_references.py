"""A config's references are followed, and reach nothing outside the config."""

import pytest

import workbench as wb

pytestmark = pytest.mark.filterwarnings("error::workbench.WorkbenchWarning")


@pytest.mark.parametrize(
    "text",
    [
        "size: 8\nmy_batch_size: ${size}\ntrain_ds:\n  batch_size: ${my_batch_size}",
        "size: 8\nusual: {batch_size: '${size}', root: '${absent}'}\ntrain_ds: ${usual}",
        "train_ds: {size: 8, batch_size: '${.size}', root: '${train_ds.size.x}', up: '${....x}'}",
        "sos: <sos>\nnow: ${now:%H}\nexp: ${a}/${b}\nodd: '${'\ntrain_ds: {batch_size: 8}",
    ],
)
def test_references_lead_through_other_references_and_only_those_that_matter_must_end(text):
    assert wb.from_toolkit("nemo", text).batch_size == 8


def test_a_key_may_be_added_to_a_section_that_is_a_reference():
    text = "size: 8\nusual: {drop_last: true}\ntrain_ds: ${usual}\ntrain_ds.batch_size: ${size}"
    strategy = wb.from_toolkit("nemo", text)
    assert (strategy.batch_size, strategy.drop_last) == (8, True)


def test_references_in_a_list_and_in_arithmetic_are_followed():
    text = """
    most: 20
    half: !ref <most> // 2
    max_batch_length: !ref (<half> + <most>) * 2
    bucket_boundaries: [!ref <half>, !ref <most>]
    """
    strategy = wb.from_toolkit("speechbrain", text)
    assert (strategy.max_batch_length, strategy.bucket_boundaries) == (60, (10, 20))


def test_a_large_recipe_s_references_are_within_the_limit():
    modules = {f"module{k}": {f"option{j}": "${width}" for j in range(10)} for k in range(30)}
    users = {user: {name: f"${{{name}}}" for name in modules} for user in ("a", "b", "c")}
    setting = {"width": 8, **modules, **users, "batch_size": "${module7.option3}"}
    assert wb.from_toolkit("speechbrain", setting).batch_size == 8


@pytest.mark.parametrize("value", ["${oc.env:SIZE}", "${oc.decode:'8'}", "${SIZE}", "${other}"])
def test_no_resolver_is_called(value, monkeypatch):
    monkeypatch.setenv("SIZE", "8")
    with pytest.raises(wb.WorkbenchError, match="pass batch_size= with its value"):
        wb.from_toolkit("nemo", {"other": "${oc.env:SIZE}", "batch_size": value})


@pytest.mark.parametrize("value", ["!ref <other>", "!ref <batch_size> + 1"])
def test_a_reference_that_holds_itself_gives_no_value(value):
    with pytest.raises(wb.WorkbenchError, match="pass batch_size="):
        wb.from_toolkit("speechbrain", f"other: !ref <batch_size>\nbatch_size: {value}")
