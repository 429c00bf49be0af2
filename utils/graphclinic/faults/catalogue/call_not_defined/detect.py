import ast
import re

from graphclinic.faults import syntax
from graphclinic.faults.rules import Context, Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError


@detector(priority=0, measured=False)
def class_named_by_the_message(error: MatchedError, context: Context) -> Diagnostic | None:
    named = re.search(r"(?:Model|Layer) (\w+) does not have", error.failure.text)
    for file in context.info.files if named else ():
        for each in syntax.within(syntax.module(file), ast.ClassDef):
            if named and each.name == named[1]:
                return error.diagnostic.at(syntax.place_of(each, file))
    return None
