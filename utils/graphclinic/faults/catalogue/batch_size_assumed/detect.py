import re

from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.errors import FailedOnBatch


@detector(priority=10, measured=False)
def first_batch_of_another_size(failed: FailedOnBatch) -> Diagnostic | None:
    if failed.batch_sizes and re.search("shape|dimension|size", failed.message, re.IGNORECASE):
        before, now = failed.batch_sizes
        return failed.diagnostic.noting("other_size", before=before, now=now)
    return None
