from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.traces import Repeated


@detector(priority=60)
def compiled_for_each_shape(again: Repeated) -> bool:
    return again.work == "compilation" and again.change == "shape"
