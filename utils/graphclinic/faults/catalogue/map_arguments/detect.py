import re

from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.errors import FailedInPipeline


@detector(priority=20, measured=False)
def wrong_number_of_arguments(failed: FailedInPipeline) -> bool:
    return bool(re.search(r"(tf__\w+|<lambda>)\(\) (takes|missing) \d+", failed.failure.brief))
