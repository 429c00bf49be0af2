from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.traces import Repeated


@detector(priority=20)
def traced_for_each_dtype(again: Repeated) -> bool:
    return again.change == "dtype"
