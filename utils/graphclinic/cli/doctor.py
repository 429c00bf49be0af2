"""Check this installation, and say how to fix what is missing."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    from graphclinic.course.health import examine

    failed = False
    for check in examine():
        print(check, flush=True)
        failed |= check.state == "FAILED"
    print("\nMend what failed, and run this again." if failed else "\nThe course can run here.")
    return int(failed)
