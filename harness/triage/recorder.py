"""Making the record of a finding: its fields, its case and its repro."""

from typing import Any

from fusecheck.backends.base import Script
from fusecheck.execution.executor import Executor
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Finding
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Evidence, FailedCase, Failure
from fusecheck.report.folder import Record, finding_path
from fusecheck.report.repro import repro_source
from fusecheck.report.scope import estimate_notes
from fusecheck.triage.titles import title


class Recorder:
    def __init__(self, executor: Executor, environment: dict[str, str]) -> None:
        self._executor, self.environment = executor, environment
        self._backend = executor.target.backend

    def record(
        self,
        signature: Signature,
        failed: FailedCase,
        script: Script | None = None,
        **fields: Any,
    ) -> Record:
        case, failure, target = failed.case, failed.failure, self._executor.target
        script_of = (lambda _: script) if script else self._executor.driver.script
        repro = repro_source(
            case, failure, script_of, target.device, self.environment, target.timeout
        )
        if failure.wrong:
            own = ["The bounds of gradients are estimated."] * (failure.kind == "gradient")
            fields["notes"] = (*fields.get("notes", ()), *(own or estimate_notes([case])))
        return Record(
            self.finding(signature, case, failure, failed.evidence, **fields), case, repro
        )

    def finding(
        self,
        signature: Signature,
        case: Case | None,
        failure: Failure,
        evidence: Evidence,
        **fields: Any,
    ) -> Finding:
        return Finding(
            signature.id,
            self._backend,
            signature.kind,
            "new",
            1,
            tuple(node.op for node in case.program.nodes) if case else (),
            finding_path(signature.id),
            title(case, failure, signature),
            self._executor.target.device,
            signature,
            failure,
            environment=self.environment,
            timeout=self._executor.target.timeout,
            change=evidence.change,
            since=evidence.since,
            on_baseline=evidence.on_baseline,
            tries=evidence.tries,
            **fields,
        )
