"""A config's `batching` section names a strategy, and a strategy gives its section."""

import json
import subprocess
import sys

import pytest

import workbench as wb
from workbench.batching.configured import fits_a_config, keys_of, strategy_of

CORPUS = wb.Corpus.from_lengths([100, 200, 300])

FRESH = """
import json, sys
import workbench as wb
from workbench.batching.configured import strategy_of

assert "workbench.toolkits" not in sys.modules
print(repr(strategy_of(json.loads(sys.argv[1]), wb.Corpus.from_lengths([100]))))
"""


def test_a_stored_imported_setting_is_rebuilt_in_a_process_that_has_not_imported_toolkits():
    setting = {"batch_duration": 9, "max_duration": float("inf")}
    strategy = wb.from_toolkit("nemo", setting, world_size=2)
    assert fits_a_config(strategy)
    stored = json.dumps(keys_of(strategy, None), allow_nan=False)
    printed = subprocess.check_output([sys.executable, "-c", FRESH, stored], text=True)
    assert printed.strip() == repr(strategy)


def test_a_class_that_only_shares_the_name_of_a_known_one_does_not_fit_a_config():
    class FixedSize(wb.FixedSize):
        pass

    assert fits_a_config(wb.FixedSize(4)) and not fits_a_config(FixedSize(4))


def test_what_is_no_strategy_is_refused():
    with pytest.raises(wb.WorkbenchError, match="expected a strategy"):
        fits_a_config(20_000)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"strategy": "from_toolkit", "toolkit": "nemo"}, "needs batching.setting"),
        ({"strategy": "from_toolkit", "toolkit": "nemo", "setting": {}, "config": "a"}, "'config'"),
        ({"strategy": "FixedSize"}, "needs batching.batch_size"),
        ({"strategy": "FixedSize", "batch_sise": 4}, "did you mean 'batch_size'"),
    ],
)
def test_a_missing_or_unknown_key_is_named(keys, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        strategy_of(keys, CORPUS)
