"""Whether diagnose() can be believed: false alarms on models that learn, and planted faults that it names.

    python -m benchmarks.watch_diagnosis [--seeds 1] [--only WORD ...] [--no-pretrained] [--device cuda] [--verbose]

Each run is watched three ways at once, and a healthy one is diagnosed after every step. It needs transformers and
peft, and downloads six small models. It exits with 1 on any false alarm or miss.
"""

import argparse
import random
import re
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch

import exprgrad as eg
from benchmarks.watch_faults import FAULTS
from benchmarks.watch_healthy import FRESH, PRETRAINED, Run

WAYS: dict[str, Callable[[Run], dict[str, Any]]] = {
    "tensors": lambda run: {},
    "stats": lambda run: {"keep": "stats"},
    "optimizer": lambda run: {"keep": "stats", "optimizer": run.optimizer},
}


def trained(make: Callable[[], Run], seed: int, **options: Any) -> Iterator[tuple[float, dict[str, Any]]]:
    """After each step, its loss and the open watches."""
    torch.manual_seed(seed)
    random.seed(seed)
    run = make()
    with ExitStack() as stack:
        watches = {way: stack.enter_context(eg.watch(run.model, **of(run), **options)) for way, of in WAYS.items()}
        for step in range(run.steps):
            run.optimizer.zero_grad()
            loss = run.loss(step)
            loss.backward()
            run.optimizer.step()
            yield loss.item(), watches


def false_alarms(make: Callable[[], Run], seed: int = 0) -> tuple[list[float], dict[int, str]]:
    """The losses, and a finding of each step that had one."""
    losses, alarms = [], {}
    for step, (loss, watches) in enumerate(trained(make, seed)):
        losses.append(loss)
        for way, watch in watches.items():
            alarms.update((step, f"{way}: {finding}") for finding in watch.diagnose().findings[:1])
    return losses, alarms


def diagnoses(name: str, seed: int = 0) -> dict[str, tuple[bool, str]]:
    """For each way of watching, whether the fault was named at its place, and what was said."""
    fault = FAULTS[name]
    *_, (_, watches) = trained(fault.run, seed, **dict(fault.options))
    found = {}
    for way, watch in watches.items():
        diagnosis = watch.diagnose()
        sentences = diagnosis.notes if fault.as_note else diagnosis.findings
        found[way] = any(re.search(fault.expected, sentence) for sentence in sentences), str(diagnosis)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="of a run's name")
    parser.add_argument("--no-pretrained", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--verbose", action="store_true", help="print every diagnosis of a fault")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.device != "cpu":
        torch.set_default_device(options.device)
    steps = alarmed = runs = missed = 0
    for name in (name for name in FAULTS if any(word in name for word in options.only)):
        results = [item for seed in range(options.seeds) for item in diagnoses(name, seed).items()]
        misses = [f"{way}: {said}" for way, (is_named, said) in results if not is_named]
        runs, missed = runs + len(results), missed + len(misses)
        print(f"{name:38}named in {len(results) - len(misses)} of {len(results)}", flush=True)
        for said in misses[:1] or [results[-1][1][1]] * options.verbose:
            print("    " + said.replace("\n", "\n    "))
    for name, make in (FRESH if options.no_pretrained else FRESH | PRETRAINED).items():
        for seed in range(options.seeds) if any(word in name for word in options.only) else ():
            losses, alarms = false_alarms(make, seed)
            steps, alarmed = steps + len(losses), alarmed + len(alarms)
            progress = f"loss {statistics.mean(losses[:3]):.3f} to {statistics.mean(losses[-5:]):.3f}"
            print(f"{name:26}{progress:24}findings in {len(alarms)} of {len(losses)} steps", flush=True)
            for step in list(alarms)[:2]:
                print(f"    step {step}, {alarms[step]}")
    print(f"\nFaults named: {runs - missed} of {runs}. Healthy steps with a finding: {alarmed} of {steps:,}.")
    return int(bool(missed or alarmed))


if __name__ == "__main__":
    sys.exit(main())
