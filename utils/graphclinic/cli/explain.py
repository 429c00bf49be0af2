"""Give the cause and the fix of an error, from its text."""

import argparse
import json
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument(
        "file", metavar="FILE", nargs="?", help="a traceback, log or notebook; - for standard input"
    )
    subject.add_argument("--id", help="show one fault, with its broken and its fixed example")
    subject.add_argument("--list", action="store_true", help="list the faults in the catalogue")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    from graphclinic.api.explain import explain
    from graphclinic.faults import faults
    from graphclinic.report import listing

    if arguments.list:
        summaries = [listing.summary(fault) for fault in faults().values()]
        print(_json({"faults": summaries}) if arguments.json else listing.index_text())
        return 0
    if arguments.id is not None:
        fault = listing.fault_named(arguments.id)
        print(_json(listing.details(fault)) if arguments.json else listing.entry_text(fault))
        return 0
    explanation = explain(_read(arguments.file))
    print(_json(explanation.to_dict()) if arguments.json else explanation)
    return 0 if explanation else 1


def _json(content: object) -> str:
    return json.dumps(content, indent=2)


def _read(name: str) -> bytes:
    from graphclinic.faults.pastes import LARGEST_INPUT

    # One byte too many is enough for a refusal, however large or endless the input is.
    if name == "-":
        return sys.stdin.buffer.read(LARGEST_INPUT + 1)
    with open(name, "rb") as file:
        return file.read(LARGEST_INPUT + 1)
