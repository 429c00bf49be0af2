from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.traces import StaleTrace


@detector(priority=20)
def same_ops_on_other_variables(stale: StaleTrace) -> bool:
    return stale.other_variables
