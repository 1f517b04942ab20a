"""How `interface.json` and `commands.json` were made, from the docs of 43eb78c.

With RELEASE a checkout of that commit:

    PYTHONPATH=RELEASE:tests python tests/release/record_interface.py
"""

import inspect
import json
import re
import shutil
import tempfile
from pathlib import Path

from release import interface, pins
from sphinx.application import Sphinx

import workbench as wb

API = Path(wb.__file__).parents[1] / "docs" / "api.md"

#: What the API page lists as "Attributes" or inherits, and what other pages and notebooks use.
ELSEWHERE = {
    "Corpus": "columns frame_shift input_lengths notes target_lengths target_unit texts unit"
    " __len__",
    "Tokenizer": "blank bos eos pad unknown tokens save __len__",
    "CMVN": "frames mean std __call__",
    "CostModel": "context_bytes counted_for device gradient_bytes lfr memory_source name"
    " out_of_memory load",
    "Plan": "batches strategy world_size __len__",
    "Batches": "flat __getitem__",
    "Sampler": "__iter__ __len__",
    "Loader": "epoch __iter__ __len__",
    "Batch": "decoder_inputs indices inputs input_lengths targets target_lengths",
    "PackedBatch": "decoder_inputs indices inputs input_lengths targets target_lengths to"
    " cu_seqlens position_ids segment_ids target_cu_seqlens target_position_ids"
    " target_segment_ids target_max_seqlen",
    "Run": "folder plan",
    "Model": "config",
    "Evaluation": "hypotheses ids normalization normalized references scores",
    "Comparison": "items labels notes scores",
    "Recommendation": "strategy plan seconds peak_bytes current_seconds current_peak_bytes speedup"
    " skipped limiting_item reason",
    "Imported": "explain listing",
    "Export": "fits notes plan setting snippet summary",
    "Tuner": "code controls corpus launch lfr plan strategy to_csv",
    "wb.Source": "thread_safe",
    "wb.integrations.AccelerateLoader": "epoch load_state_dict",
}


def on_the_api_page():
    """What autodoc shows, after the page's choices of members."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(API, Path(folder, "index.md"))
        settings = {"extensions": ["myst_parser", "sphinx.ext.autodoc"]}
        app = Sphinx(folder, None, f"{folder}/out", f"{folder}/trees", "dummy", settings, None)
        app.build()
    shown = app.env.domains["py"].objects.items()
    return [name for name, one in shown if not one.aliased and one.objtype != "module"]


def documented():
    """A member goes by the kind of object that has it, since submodules are not public."""
    # The page writes `Corpus()` for a class that users do not call.
    never_called = re.findall(r"autoclass:: \S*?(\w+)\(\)", API.read_text("utf-8"))
    names = [f"{kind}.{member}" for kind in ELSEWHERE for member in ELSEWHERE[kind].split()]
    for name in on_the_api_page():
        *_, owner, member = parts = name.split(".")
        if owner in interface.objects():
            names.append(f"{owner}.{member}")
        elif parts[1] in wb.__all__:
            names.append(".".join(["wb", *parts[1:]]))
    found = {}
    for name in sorted(names):
        thing = interface.reach(name)
        is_called = inspect.isfunction(thing) or inspect.ismethod(thing) or inspect.isclass(thing)
        hidden = name.rpartition(".")[2] in never_called or "Workbench" in name or "__" in name
        found[name] = interface.arguments(thing) if is_called and not hidden else None
    return found


if __name__ == "__main__":
    for file, content in (("interface", documented()), ("commands", interface.commands())):
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        (pins.HERE / f"{file}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
