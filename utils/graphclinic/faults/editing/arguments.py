"""Quoting a call on the blamed line, for a question to the author."""

from graphclinic.faults.editing.site import Site


def first_arguments(site: Site, *names: str) -> list[tuple[str, str]]:
    """The code of the first such call and of its first argument. Empty if there is no such call."""
    calls = (call for call in site.calls(*names) if call.args)
    return [(site.code(call), site.operand(call.args[0].value)) for call in calls][:1]
