import statistics
from collections import Counter

import pytest

from fusecheck.backends import driver_named
from fusecheck.eager.trace import largest_value, trace
from fusecheck.ops import OPS
from fusecheck.ops.validation import validate_case
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.oracle.bounds.rules import RULES
from fusecheck.rewrite.prune import pruned
from fusecheck.strategies.campaign import campaign_case
from fusecheck.strategies.forms import FORMS
from fusecheck.triage.labels import coverage_labels

SAMPLE = 1500


def test_every_record_has_a_form_and_a_rule():
    assert len(OPS) >= 120
    assert {op.form for op in OPS.values()} <= FORMS.keys()
    assert {op.rule for op in OPS.values() if op.rule} <= RULES.keys()


@pytest.mark.parametrize("backend", ["inductor", "nvfuser"])
@pytest.mark.lengthy
def test_what_a_campaign_reaches(backend):
    vocabulary = driver_named(backend).vocabulary()
    cases = [campaign_case(0, index, vocabulary) for index in range(SAMPLE)]
    for case in cases:
        validate_case(case)
        for call in {call.args: call for call in case.calls}.values():
            trace(case.program, call)
    assert 0.005 * SAMPLE < sum(pruned(case) != case for case in cases) < 0.1 * SAMPLE
    labels = [coverage_labels(case) for case in cases]
    counts = Counter(label for each in labels for label in each)
    three = {"layout:expanded", "layout:size-1 broadcast", "write:to an input"}
    assert len({case.program for case in cases}) >= 0.95 * SAMPLE
    assert statistics.median(len(case.program.nodes) for case in cases) >= 5
    assert {label: counts[label] for label in three if counts[label] < 0.25 * SAMPLE} == {}
    assert sum(three <= each for each in labels) >= 0.03 * SAMPLE
    reached = {name for name in OPS if counts[f"op:{name}"]}
    allowed = {name for name in OPS if vocabulary.weight(name)}
    # A derived backward pass is functionalised, and so holds the twins of in-place ops.
    assert reached <= allowed | {OPS[name].functional for name in allowed}
    assert len(reached) >= 0.95 * len(allowed)
    # Which rare ops a sample misses is chance, but each must be one that can be drawn.
    for name in sorted(allowed - reached):
        drawn = (campaign_case(0, index, vocabulary.restricted([name])) for index in range(50))
        assert any(node.op == name for case in drawn for node in case.program.nodes), name
    layered = sum(any(OPS[n.op].family == "layer" for n in case.program.nodes) for case in cases)
    assert 0.08 * SAMPLE < layered < 0.2 * SAMPLE
    wanted = {
        "layout": "empty, overlapping, shared storage, cpu scalar, number, 0-dim, channels-last, "
        "stride 0 beside size 1, odd-size-1-stride, gapped, offset, permuted",
        "write": "lone copy_, broadcasting copy_, several to one tensor, through a view, "
        "to an intermediate, read after a write, written input returned",
        "call": "same inputs, new sizes, new strides, new alignment, new storage sharing, "
        "new scalar values, symbolic sizes",
    }
    names = {f"{group}:{name}" for group, text in wanted.items() for name in text.split(", ")}
    # These are too rare among all ops for a sample of this size to be sure of them.
    rare = {"write:lone copy_", "call:new scalar values"}
    assert names - rare - counts.keys() == set()
    few_ops = vocabulary.restricted(["copy_", "add"])
    more = (coverage_labels(campaign_case(0, index, few_ops)) for index in range(SAMPLE))
    for label in rare - counts.keys():
        assert any(label in each for each in more)


@pytest.mark.lengthy
def test_what_slow_runs_add():
    vocabulary = driver_named("nvfuser").vocabulary()
    cases = [campaign_case(0, index, vocabulary, slow=True) for index in range(400)]
    labels = {label for case in cases for label in coverage_labels(case)}
    assert {"layout:far", "call:several threads", "call:over 100 distinct inputs"} <= labels
    assert max(len(case.program.nodes) for case in cases) > 30
    assert max(largest_value(trace(case.program, case.calls[0])) for case in cases) > 2 * 10**6
    assert {"call:with tma_pointwise", "layout:stride 0 declared ordinary"} <= labels
    assert "wide" in {storage.values.kind for case in cases for storage in case.calls[0].storages}


def test_a_case_depends_on_its_seed_and_index_alone():
    first = campaign_case(5, 7, Vocabulary())
    assert campaign_case(5, 8, Vocabulary()) != first != campaign_case(6, 7, Vocabulary())
    assert campaign_case(5, 7, Vocabulary()) == first
