import re

from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.errors import FailedOnBatch


@detector(priority=20, measured=False)
def shape_lacks_the_batch_axis(failed: FailedOnBatch) -> bool:
    shapes = re.search(
        r"xpected shape.\(None, ([^)]+)\).{0,40}shape.\(([^)]+?),?\)", failed.message
    )
    return shapes is not None and shapes[1] == shapes[2]
