import pytest

from fusecheck.backends import driver_named
from fusecheck.execution.batching import Batcher
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.strategies.campaign import campaign_case


@pytest.mark.parametrize(
    ("backend", "ops"),
    [
        ("planted:pad_ignores_its_value", "pad,neg,sum"),
        ("unruly:meta_kernels_raise", "flip,neg,sum"),
    ],
)
def test_batches_find_what_single_programs_find(campaign, monkeypatch, backend, ops):
    _, single, _ = campaign(backend, 32, ops=[ops])
    monkeypatch.setattr(driver_named(backend), "batch", 8)
    _, batched, _ = campaign(backend, 32, ops=[ops])
    assert single.findings
    assert [(f.id, f.hits) for f in batched.findings] == [(f.id, f.hits) for f in single.findings]
    assert batched.lanes[0].coverage == single.lanes[0].coverage
    assert batched.lanes[0].programs == 32


@pytest.mark.parametrize(
    ("backend", "found"),
    [("unruly:crowded", [["pad", "sum"]]), ("unruly:crowded_and_wrong", [["mul"], ["pad", "sum"]])],
)
def test_a_failure_that_needs_a_batch_is_found_whatever_else_fails_in_it(
    campaign, case_of, corpus_of, monkeypatch, backend, found
):
    bodies = ("x * 3", "torch.nn.functional.pad(x, (1, 1), value=3.0)", "x.sum(0)", "-x")
    corpus = corpus_of(*(case_of(f"return {body}", x="torch.ones(4)") for body in bodies))
    monkeypatch.setattr(driver_named(backend), "batch", len(bodies))
    findings = campaign(backend, 1, ops=["neg"], corpus=corpus)[1].findings
    assert sorted(sorted(finding.ops) for finding in findings) == found
    assert {(finding.hits, finding.confirmed) for finding in findings} == {(1, True)}


def test_every_program_leaves_the_batcher_once_and_rare_kinds_do_not_starve():
    cases = [campaign_case(0, index, Vocabulary()) for index in range(100)]
    batcher, waited, batches = Batcher(4), [], []
    for index, case in enumerate(cases):
        ready = batcher.add(index, case)
        waited += [index - batch[0] for batch in ready]
        batches += ready
    while batcher.has_waiting:
        batches.append(batcher.take_one())
    assert sorted(index for batch in batches for index in batch) == list(range(100))
    assert all(len(b) <= 4 and len({cases[i].options for i in b}) == 1 for b in batches)
    assert max(waited) <= 30
