from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.numbers import BadNumber


@detector(priority=80)
def bad_value_in_unselected_branch(bad: BadNumber) -> bool:
    return bad.selected_away
