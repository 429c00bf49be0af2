import re

from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.errors import FailedOnBatch


@detector(priority=30)
def batch_holds_only_inputs(failed: FailedOnBatch) -> bool:
    return failed.lacks_targets and bool(re.search("NoneType|None values", failed.message))
