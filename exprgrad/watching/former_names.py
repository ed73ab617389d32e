"""A pickled history, report or call names its classes by module. These are the names that 0.1.0 wrote."""

import sys
from types import ModuleType

from exprgrad.watching.model import layers
from exprgrad.watching.passes import log, summary
from exprgrad.watching.recording import flow, records
from exprgrad.watching.reports import call, history, report
from exprgrad.watching.tensors import histogram

_FORMER: dict[str, dict[str, type]] = {
    "call": {"Call": call.Call},
    "flow": {"Junction": flow.Junction},
    "histogram": {"Histogram": histogram.Histogram},
    "history": {"History": history.History},
    "layers": {"BatchAxis": layers.BatchAxis, "Layer": layers.WatchedLayer},
    "log": {"Log": log.Log},
    "records": {
        "Activation": records.Activation,
        "CallRecord": records.CallRecord,
        "Forward": records.Forward,
        "Probe": records.GradientProbe,
        "Settings": records.Settings,
    },
    "report": {"Report": report.Report},
    "summary": {
        "Links": summary.DataFlow,
        "Site": summary.TensorKey,
        "Summary": summary.Summary,
        "Units": summary.Units,
    },
}


def register() -> None:
    """Let pickle find each class where it used to be."""
    for name, classes in _FORMER.items():
        module = ModuleType(f"exprgrad.watching.{name}")
        vars(module).update(classes)
        sys.modules[module.__name__] = module
