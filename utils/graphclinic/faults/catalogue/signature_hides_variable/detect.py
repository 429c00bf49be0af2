from dataclasses import replace

from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.differences import GraphDiffers
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=60)
def gradient_of_a_placeholder(runs: GraphDiffers, context: Context) -> Diagnostic | None:
    found = runs.unconnected("Placeholder")
    return found and replace(found, place=context.line_of("input_signature"))


@detector(priority=50, measured=False)
def assignment_under_a_signature(error: MatchedError, context: Context) -> Diagnostic | None:
    place = error.made_with("input_signature", context)
    return error.diagnostic.at(place) if place else None
