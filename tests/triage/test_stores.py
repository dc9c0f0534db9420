from fusecheck.runner.campaign import Shard
from fusecheck.runner.checker import Checker
from fusecheck.runner.ledger import Ledger
from fusecheck.runner.settings import settle

INPUTS = {"x": "torch.arange(1.0, 13).view(3, 4)[:, :2]", "y": "torch.arange(20.0, 26).view(3, 2)"}


def test_one_report_no_compile_for_a_repeat_and_nothing_hidden(case_of, tmp_path):
    backend = "unruly:stores_densely_and_pads_with_zeros"
    settings = settle([backend], "cpu", known=["none"], out=str(tmp_path / "run"))
    ledger = Ledger(settings, print)
    with Checker(settings.target(backend)) as checker:
        shard = Shard(settings, checker, ledger)

        def findings_after(body):
            shard.check(case_of(body, **INPUTS), 0)
            while shard.investigator.work_off(finishing=True):
                pass
            records = ledger.records(shard.investigator.met)
            return {record.finding.signature.features: record.finding.hits for record in records}

        store = ("any:write", "written:gapped")
        assert findings_after("x.add_(y.cumsum(0))") == {store: 1}
        checker.restart()
        assert findings_after("x.copy_(y.flip(0))") == {store: 2}
        assert checker.earlier == (), "a second compile would have left the first behind"
        padded = "x.neg_(); return torch.nn.functional.pad(y, (1, 1), value=2.0)"
        assert findings_after(padded) == {store: 3, ("op:pad",): 1}
