"""Time the tuner from a key press to the new picture, in JupyterLab and Chromium.

    python benchmarks/tuner.py [--sizes 281000 1000000] [--presses 20]

The clock is the browser's own. It starts at the key event, and stops after the first frame painted
once both the charts and the code under them have changed.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from views.lab import find_browser, handle, jupyter_lab

CELL = """\
import workbench as wb
wb.tune(wb.demo.lengths("librispeech-dev", {size}), wb.Balanced(20_000), world_size=8)"""

#: A slider, and the milliseconds from a picture to the next press. After the long pause, the
#: frontier of the new budget is being measured when the key goes down.
CASES = [("randomness", 300), ("ranks", 300), ("budget", 300), ("budget", 1000)]

WATCH = """() => {
  const parts = ['.wb-grid', '.wb-panel .wb-code'];
  const read = () => parts.map(part => document.querySelector(part).innerHTML);
  const before = read();
  window.answer = new Promise(resolve => document.addEventListener('keydown', event => {
    const observer = new MutationObserver(() => {
      if (read().some((now, i) => now === before[i])) return;
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - event.timeStamp)));
    });
    observer.observe(document.querySelector('.wb-panel'), {childList: true, subtree: true});
  }, {once: true, capture: true}));
}"""


def time_presses(page, label, presses, pause):
    """Milliseconds for each press: five to the right, five back, and so on."""
    handle(page, label).focus()
    times = []
    for press in range(presses):
        page.evaluate(WATCH)
        page.keyboard.press("ArrowLeft" if press // 5 % 2 else "ArrowRight")
        times.append(page.evaluate("window.answer"))
        page.wait_for_timeout(pause)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[281_000, 1_000_000])
    parser.add_argument("--presses", type=int, default=20)
    args = parser.parse_args()
    if not find_browser():
        parser.error("Chromium is not on PATH; install it, or set WORKBENCH_BROWSER")

    print("| Items | Slider | Pause (ms) | Median (ms) | Slowest (ms) |\n|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, jupyter_lab(Path(folder)) as lab:
        for size in args.sizes:
            with lab.notebook(CELL.format(size=size)) as page:
                # The first frontier has been measured once its other strategies are named.
                page.locator(".wb-grid").get_by_text("FixedSize").wait_for()
                for label, pause in CASES:
                    times = time_presses(page, label, args.presses, pause)
                    row = f"{statistics.median(times):.0f} | {max(times):.0f}"
                    print(f"| {size:,} | {label} | {pause} | {row} |", flush=True)


if __name__ == "__main__":
    main()
