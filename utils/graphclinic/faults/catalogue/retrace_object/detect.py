from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.traces import Repeated


@detector(priority=10)
def traced_for_each_object(again: Repeated) -> bool:
    return again.change in ("object", "function")
