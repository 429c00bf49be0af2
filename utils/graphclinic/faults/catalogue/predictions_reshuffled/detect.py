import ast

from graphclinic.faults import syntax
from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.record.watchers.shuffles import ReshuffleUsed


@detector(priority=20)
def predict_on_a_reshuffled_dataset(shuffle: ReshuffleUsed) -> Diagnostic | None:
    for predict in shuffle.of_kind("predict"):
        # A comprehension gathers the labels. Any other loop may be training.
        loops = (use.place for use in shuffle.of_kind("loop") if use.dataset == predict.dataset)
        if any(place and syntax.in_statement(place, ast.comprehension) for place in loops):
            return Diagnostic.of(shuffle.place or predict.place, "two_orders")
        if shuffle.place and predict.place:  # It is only a fault if the rows meet labels later.
            return Diagnostic.of(shuffle.place, "order", line=predict.place.line).advice_if(True)
    return None
