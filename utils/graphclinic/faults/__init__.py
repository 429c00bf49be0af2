"""The known faults. Each has one folder in `catalogue/`, with its text, rules and test cases.

Importing this package, and reading the texts, loads neither TensorFlow nor any rule.
"""

from graphclinic.faults.entries import Fault, faults
from graphclinic.faults.matching import match

__all__ = ["Fault", "faults", "match"]
