import pytest

from fusecheck.backends import driver_named
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.shard import Shard
from fusecheck.execution.batching import Batcher
from fusecheck.execution.executor import Executor
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.settings import settle
from fusecheck.strategies.campaign import campaign_case


@pytest.mark.parametrize(
    "backend", ["planted:pad_ignores_its_value", "planted:slice_with_gather_raises"]
)
def test_batches_find_what_single_programs_find(campaign, monkeypatch, backend):
    _, single, _ = campaign(backend, 96)
    monkeypatch.setattr(driver_named(backend), "batch", 16)
    _, batched, _ = campaign(backend, 96)
    assert single.findings
    assert [(f.id, f.hits) for f in batched.findings] == [(f.id, f.hits) for f in single.findings]
    assert batched.lanes[0].coverage == single.lanes[0].coverage
    assert batched.lanes[0].programs == 96


def test_a_failure_that_shows_only_in_company_is_a_finding(case_of, tmp_path):
    bodies = ("return torch.nn.functional.pad(x, (1, 1), value=3.0)", "return x.sum(0)")
    batch = [(index, case_of(body, x="torch.ones(4)")) for index, body in enumerate(bodies)]
    settings = settle(["unruly:crowded"], "cpu", programs=2, known=["none"], out=str(tmp_path))
    ledger = Ledger(settings, print)
    with Executor(settings.target("unruly:crowded")) as executor:
        shard = Shard(settings, executor, ledger)
        shard.programs.check_batch(batch)
        shard.investigator.shrink_next(finishing=True)
    (record,) = ledger.records(settings.backends[0])
    assert (sorted(record.finding.ops), record.finding.confirmed) == (["pad", "sum"], True)


def test_every_program_leaves_the_batcher_once_and_rare_kinds_do_not_starve():
    batcher, waited, batches = Batcher(4), [], []
    for index in range(150):
        ready = batcher.add(index, campaign_case(0, index, Vocabulary()))
        waited += [index - batch[0][0] for batch in ready]
        batches += ready
    batches += batcher.rest()
    assert sorted(index for batch in batches for index, _ in batch) == list(range(150))
    assert all(len(batch) <= 4 and len({c.options for _, c in batch}) == 1 for batch in batches)
    assert max(waited) <= 30


def test_a_member_that_fails_alone_does_not_hide_one_that_fails_in_company(case_of, tmp_path):
    bodies = ("x * 3", "torch.nn.functional.pad(x, (1, 1), value=3.0)", "x.sum(0)")
    batch = [(i, case_of(f"return {body}", x="torch.ones(4)")) for i, body in enumerate(bodies)]
    backend = "unruly:crowded_and_wrong"
    settings = settle([backend], "cpu", programs=3, known=["none"], out=str(tmp_path))
    ledger = Ledger(settings, print)
    with Executor(settings.target(backend)) as executor:
        shard = Shard(settings, executor, ledger)
        shard.programs.check_batch(batch)
        while shard.investigator.shrink_next(finishing=True):
            pass
    findings = [record.finding for record in ledger.records(settings.backends[0])]
    assert sorted((sorted(f.ops), f.hits) for f in findings) == [(["mul"], 1), (["pad", "sum"], 1)]
