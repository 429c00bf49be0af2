"""Grade a class's labs. This runs the students' code: contain it, as docs/grading.md shows."""

import argparse
import os
from pathlib import Path

from graphclinic.errors import ClinicError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        metavar="DIR",
        type=Path,
        nargs="+",
        help="a platform's zip file, or a folder of students' folders or loose files",
    )
    parser.add_argument("--csv", metavar="FILE", type=Path, help="the marks go here")
    parser.add_argument("--list", action="store_true", help="show who was found, and run nothing")
    parser.add_argument(
        "--roster",
        metavar="FILE.csv",
        type=Path,
        help="a list of the class, or Moodle's grading worksheet, to settle whose work is whose",
    )
    parser.add_argument("--only", metavar="1.1,1.2", help="the exercises or labs that were set")
    parser.add_argument(
        "--gradebook",
        choices=("canvas", "moodle"),
        help="also write a file for that platform to import, beside FILE (moodle needs --roster)",
    )
    parser.add_argument(
        "--feedback",
        metavar="DIR",
        type=Path,
        help="the pages and the chart go here (default: beside FILE, in <its name>-feedback)",
    )
    parser.add_argument(
        "--jobs",
        metavar="N",
        type=int,
        default=min(os.cpu_count() or 1, 4),
        help="notebooks at a time (default: one for each core, at most 4)",
    )
    parser.add_argument(
        "--timeout", metavar="S", type=float, help="for each cell and each check (default: 60)"
    )
    parser.add_argument(
        "--memory", metavar="GB", type=float, default=4, help="for each notebook (default: 4)"
    )


def run(arguments: argparse.Namespace) -> int:
    from graphclinic.grading.marks import Limits
    from graphclinic.grading.session import Request, grade

    limits = Limits(arguments.timeout, float(arguments.memory))
    if not all(n is None or n > 0 for n in (arguments.jobs, limits.seconds, limits.memory_gb)):
        raise ClinicError("--jobs, --timeout and --memory must be more than 0")
    if not arguments.csv and not arguments.list:
        raise ClinicError("say where the marks go with --csv FILE, or see who is there with --list")
    request = Request(
        sources=arguments.sources,
        roster=arguments.roster,
        only=arguments.only,
        table=arguments.csv,
        feedback=arguments.feedback,
        platform=arguments.gradebook,
        limits=limits,
        at_once=arguments.jobs,
        only_list=arguments.list,
    )
    return 0 if grade(request, lambda line: print(line, flush=True)) else 1
