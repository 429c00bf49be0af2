from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.calls import ForwardPass


@detector(priority=20)
def no_op_multiplies_by_the_scale(call: ForwardPass) -> Diagnostic | None:
    asked = [each for each in call.trace.derivatives if each.own]
    for event in call.trace.events_of("loss scale") if asked and call.trace.complete else ():
        (scale,) = event.numbers
        factors = (t.values for op in call.trace.ops if op.type == "Mul" for t in op.inputs)
        if scale != 1 and not any(each.size == 1 and each == scale for each in factors):
            return Diagnostic.of(asked[0].place or event.place, "not_scaled", scale=scale)
    return None
