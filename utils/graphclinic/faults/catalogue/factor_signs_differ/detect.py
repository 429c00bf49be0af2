from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.differences import XlaDiffers


@detector(priority=30)
def decomposition_that_differs(run: XlaDiffers) -> Diagnostic | None:
    return run.blame(op for op in run.ops if op.type in ("Svd", "SelfAdjointEigV2", "Qr"))
