"""What users pickled with each release still opens. A file holds each object, and what it showed then."""

import gzip
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

FROZEN = sorted((Path(__file__).parent / "data").glob("reports-v*.pickle.gz"))


@pytest.fixture(scope="module", params=FROZEN, ids=lambda path: path.name)
def saved(request):
    return pickle.loads(gzip.decompress(request.param.read_bytes()))


def test_a_history_and_a_diagnosis(saved):
    assert list(saved["history"]) == saved["expected"]["rows"]
    assert str(saved["diagnosis"]) == saved["expected"]["diagnosis"]


def test_a_merged_report(saved):
    report = saved["report"]
    assert list(report.history) == saved["expected"]["rows"]
    assert str(report.table()) == saved["expected"]["table"]
    assert report.graph().source.count("->") == saved["expected"]["graph"].count("->")
    assert report.diagnose().findings[0].startswith("Vanishing gradient")
    assert report.plot("histogram").figure.axes


def test_a_call(saved):
    assert saved["call"].output_grad.tolist() == saved["expected"]["output_grad"]
    assert saved["call"].per_sample().tolist() == saved["expected"]["per_sample"]


def test_it_opens_before_exprgrad_is_imported():
    code = "import gzip, pickle, sys; print(len(pickle.load(gzip.open(sys.argv[1]))['history']))"
    assert int(subprocess.check_output([sys.executable, "-c", code, FROZEN[0]])) > 100
