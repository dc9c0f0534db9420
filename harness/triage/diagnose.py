"""Telling a failure's signature before it is shrunk, by its error or the backend's diagnoses."""

from collections.abc import Collection

from fusecheck.backends.base import Driver
from fusecheck.backends.diagnosis import Diagnosis
from fusecheck.ir.signature import Signature, signature_of
from fusecheck.ir.verdict import Check, FailedCase, Failure
from fusecheck.reduce.shrink import repeats_for


def evident_signature(driver: Driver, failure: Failure) -> Signature | None:
    """The signature that a diagnosis gives without a compile."""
    found = (diagnosis.evident(driver.name, failure) for diagnosis in driver.diagnoses)
    return next(filter(None, found), None)


def diagnosed(
    driver: Driver, failed: FailedCase, check: Check, known: Collection[Signature]
) -> tuple[FailedCase, Signature | None]:
    """The failure without what the diagnoses have ruled out, and its signature if one fits."""
    if failed.failure.kind in ("error", "unsupported"):
        return failed, signature_of(driver.name, failed.failure)
    repeats = repeats_for(failed.case, failed.failure)
    for diagnosis in driver.diagnoses:
        if evident_signature(driver, failed.failure):
            break
        outcome = diagnosis.test(driver.name, failed, lambda case: check(case, repeats), known)
        if isinstance(outcome, Signature):
            return failed, outcome
        failed = outcome
    return failed, evident_signature(driver, failed.failure)


def diagnosis_of(driver: Driver, signature: Signature | None) -> Diagnosis | None:
    return next((each for each in driver.diagnoses if signature and each.claims(signature)), None)
