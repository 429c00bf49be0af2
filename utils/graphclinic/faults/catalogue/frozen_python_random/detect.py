from statistics import mode

from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.differences import GraphAgrees, GraphDiffers, changing_state
from graphclinic.record.watchers.pipelines import StageTraced


@detector(priority=20)
def draws_that_agree_by_chance(runs: GraphAgrees, context: Context) -> Diagnostic | None:
    is_frozen = runs.eager.calls[-1].draws_in_python and not runs.graph.calls[-1].draws_in_python
    if is_frozen and context.effects.draws:
        return Diagnostic.of(mode(context.effects.draws), "drawn_once")
    return None


@detector(priority=40)
def draws_that_reach_an_op(runs: GraphDiffers, context: Context) -> Diagnostic | None:
    if not runs.frozen_at:
        return None
    if runs.eager.calls[-1].draws_in_python and context.effects.draws:
        # A layer also draws when it is built, but only in the first call.
        return runs.seen.at(mode(context.effects.draws))
    if not changing_state(runs.eager) and context.effects.clock_reads:
        return runs.seen.at(context.effects.clock_reads[0])
    return None


@detector(priority=10)
def draws_while_tf_data_traces(stage: StageTraced, context: Context) -> Diagnostic | None:
    if not stage.drew_in_python:
        return None
    return Diagnostic.of(mode(context.effects.draws or [stage.place]), "drawn_for_all_examples")
