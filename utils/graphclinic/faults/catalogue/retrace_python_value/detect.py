from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.traces import Repeated


@detector(priority=40)
def traced_for_each_python_value(again: Repeated) -> bool:
    return again.change == "python value"
