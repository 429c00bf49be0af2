from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.storage import ModuleExported


@detector(priority=10)
def no_function_has_a_trace(module: ModuleExported) -> Diagnostic | None:
    is_untraced = module.traces and not any(module.traces)
    return Diagnostic.of(module.place, "untraced") if is_untraced else None
