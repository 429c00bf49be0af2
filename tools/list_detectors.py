"""Print the detectors in the order in which they are asked.

Usage: `python -m tools.list_detectors [SYMPTOM ...]`
"""

import sys

from graphclinic.faults.rules import detectors


def main(wanted: list[str]) -> None:
    by_name = {symptom.__name__: listed for symptom, listed in detectors().items()}
    if unknown := sorted(set(wanted) - by_name.keys()):
        sys.exit(f"No detector reads {', '.join(unknown)}.")
    for name in wanted or sorted(by_name):
        print(name)
        for each in by_name[name]:
            print(f"{each.priority:6}  {each.fault}: {each.function.__name__}")


if __name__ == "__main__":
    main(sys.argv[1:])
