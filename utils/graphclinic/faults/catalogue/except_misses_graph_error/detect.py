import ast

from graphclinic.faults import syntax
from graphclinic.faults.rules import detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=50, measured=False)
def error_in_a_try_block(error: MatchedError) -> bool:
    blocks = (syntax.enclosing(place, ast.Try) for place in error.stack)
    return any(block and block.handlers for block in blocks)
