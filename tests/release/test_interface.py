"""A program that follows the docs of the release keeps working.

Only what those docs show is pinned. New optional arguments and other defaults are allowed.
"""

import pytest
from release import interface, pins


@pytest.mark.parametrize(("name", "arguments"), pins.read("interface").items())
def test_a_documented_name_is_there_and_takes_the_calls_that_it_took(name, arguments):
    found = interface.reach(name)
    if name == "wb.audit":  # tests/auditing has its calls by position, which go by their types
        arguments = ["*", *(word for word in arguments if word != "*")]
    if arguments is not None:
        interface.require_calls_to_bind(arguments, found)


@pytest.mark.parametrize(
    "changed",
    [
        lambda n, x=1, *, left=0: 0,
        lambda x, *, n=1, left=0: 0,
        lambda x, m=1, *, left=0: 0,
        lambda x, n, *, left=0: 0,
        lambda x, n=1: 0,
        lambda x, new=0, n=1, *, left=0: 0,
        lambda x, n=1, *, left=0, new: 0,
    ],
)
def test_a_change_that_breaks_a_call_is_noticed_and_a_new_option_is_not(changed):
    then = interface.arguments(lambda x, n=1, *, left=0: 0)
    interface.require_calls_to_bind(then, lambda x=None, n=2, new=0, left=..., *, more=0: 0)
    with pytest.raises(TypeError):
        interface.require_calls_to_bind(then, changed)


@pytest.mark.parametrize(("command", "then"), pins.read("commands").items())
def test_a_command_takes_the_lines_that_it_took(command, then):
    now = interface.commands()[command]
    assert {flag: now["flags"].get(flag) for flag in then["flags"]} == then["flags"]
    assert set(now["required"]) <= set(then["required"])
    count = len(then["positional"])
    assert now["positional"][:count] == then["positional"]
    assert set(now["positional"][count:]) <= {"?", "*"}
