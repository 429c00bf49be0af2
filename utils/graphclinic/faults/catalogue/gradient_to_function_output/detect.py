from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import GraphDiffers


@detector(priority=50)
def gradient_of_a_call(runs: GraphDiffers) -> Diagnostic | None:
    return runs.unconnected("PartitionedCall")
