from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.traces import Repeated


@detector(priority=30)
def traced_for_each_shape(again: Repeated) -> bool:
    return again.change == "shape"
