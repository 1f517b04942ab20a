"""How soon each recipe reaches the final error of Lhotse's batches with a tuned AdamW.

    python benchmarks/sooner.py [an4] [multi30k] --out DIR [--parallel 2]

The models and the data are those of race.py, and the unit of time is its run of Lhotse's batches.
Every recipe's size and learning rate are searched by factors of two, on held-out training data:
the baseline's for a time of 1, and the others' for 0.6. Each is then trained on three seeds, for
several lengths of time with a whole schedule each, and scored on the test set. Finished trainings
are kept in DIR.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from race import ADAMW, Race, data, paces, show, strategy_of, summary, workers

import workbench as wb

AIM, TIMES = 0.6, (0.2, 0.3, 0.45, 0.6, 0.8, 1, 1.3)
#: Where each search begins: the (size, multiple of the preset's rate) that race.py chose.
STARTS = {
    "an4": {"Lhotse": (2000, 1), "Packed": (1800, 1), "Balanced": (2000, 1)},
    "multi30k": {"Lhotse": (480, 1), "Packed": (510, 2), "Balanced": (600, 2)},
}


class Sooner(Race):
    def setting(self, kind, optimizer, size, rate, time):
        """With the share of the course's epochs that takes this time."""
        own = {"kind": kind, "size": size, "rate": rate, "keys": {"optimizer.kind": optimizer}}
        share = round(time / self.slowness(own), 3)
        return own if share == 1 else own | {"share": share}

    def slowness(self, own):
        """The time of its epoch over that of the unit's, from updates that are timed in turns."""
        unit = {"kind": "Lhotse", "size": STARTS[self.name]["Lhotse"][0], "rate": 1, "keys": ADAMW}
        both = {"own": own | {"rate": 1}, "unit": unit}
        if both["own"] == unit:
            return 1
        if (key := json.dumps(both)) not in self.done:
            self.keep(key, self.pool.submit(epoch_seconds, self.name, both, self.out).result())
        return self.done[key]["own"] / self.done[key]["unit"]

    def climb(self, kind, optimizer, time):
        """To the (size, rate) that no neighbour betters, within the memory of race.py."""
        errors, best = {}, STARTS[self.name][kind]
        largest = 2 * best[0]
        while True:
            size, rate = best
            near = [best, (size * 2, rate), (size // 2, rate), (size, rate * 2), (size, rate / 2)]
            new = {x: self.setting(kind, optimizer, *x, time) for x in near if x[0] <= largest}
            named = {f"size {x[0]}, {x[1]:g} × the rate": own for x, own in new.items()}
            found = summary(self.run(named, 1, tuning=True))
            errors |= zip(new, found["error"], strict=True)
            if best == (best := min(errors, key=errors.get)):
                show(f"{self.name}: {kind} with {optimizer}, held out", found)
                return best, errors[best]

    def error(self, setting):
        return summary(self.run({"": setting}, self.course.seeds, tuning=False)).iloc[0]

    def curve(self, kind, optimizer, best, goal):
        """By time, the mean test error: from the aim on, until the goal lies between two."""
        found, place = {}, TIMES.index(AIM)
        while 0 <= place < len(TIMES) and TIMES[place] not in found:
            found[TIMES[place]] = row = self.error(
                self.setting(kind, optimizer, *best, TIMES[place])
            )
            place += -1 if row["error"] <= goal else 1
        return dict(sorted(found.items()))

    def report(self):
        best, _ = self.climb("Lhotse", "AdamW", 1)
        goal = self.error(self.setting("Lhotse", "AdamW", *best, 1))
        rows = [f"| Lhotse, AdamW | {best} | 1: {goal['error']:.2f} ± {goal['error_se']:.2f} | 1 |"]
        ours = {kind: self.climb(kind, "Muon", AIM) for kind in ("Packed", "Balanced")}
        kind = min(ours, key=lambda kind: ours[kind][1])
        for recipe in (kind, "Muon"), ("Lhotse", "Muon"), (kind, "AdamW"):
            best, _ = self.climb(*recipe, AIM)
            curve = self.curve(*recipe, best, goal["error"])
            cells = (f"{t}: {x['error']:.2f} ± {x['error_se']:.2f}" for t, x in curve.items())
            time = crossing({t: x["error"] for t, x in curve.items()}, goal["error"])
            rows.append(f"| {', '.join(recipe)} | {best} | {'; '.join(cells)} | {time} |")
            print(rows[-1], flush=True)
        print(
            f"\n| {self.name} | Size, rate | Test error by time | Time to the error |",
            *rows,
            sep="\n",
        )


def epoch_seconds(name, settings, out):
    train, found = data(name, out)[0], paces(name, settings, out, rounds=10)
    for label, own in settings.items():
        strategy = strategy_of(own["kind"], own["size"], train.unit == "tokens")
        found[label] *= wb.plan(train, strategy).updates
    return found


def crossing(errors, goal):
    """The time at which the error is the goal, on a line between the two runs around it."""
    reached = [time for time, error in errors.items() if error <= goal]
    missed = [time for time in errors if time not in reached]
    if not (reached and missed):
        return f"at most {min(reached)}" if reached else f"over {max(missed)}"
    ends = min(reached), max(missed)
    return f"{np.interp(goal, [errors[time] for time in ends], ends):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", nargs="*", default=list(STARTS), help=", ".join(STARTS))
    parser.add_argument("--out", type=Path, required=True, help="a folder for what is done")
    parser.add_argument("--parallel", type=int, default=1, help="trainings at a time")
    options = parser.parse_args()
    with workers(options) as pool:
        for name in options.corpora:
            Sooner(name, options, pool).report()


if __name__ == "__main__":
    main()
