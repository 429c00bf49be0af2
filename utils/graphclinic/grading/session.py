"""One run of the grader, from the refusals at its start to the files at its end."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from graphclinic.grading import gradebooks, listing, tables
from graphclinic.grading.classroom import Classroom
from graphclinic.grading.inventory import legible, take_inventory
from graphclinic.grading.ledger import Ledger
from graphclinic.grading.marks import Limits
from graphclinic.grading.pages import write_pages
from graphclinic.grading.roster import read_roster
from graphclinic.grading.students import Class, find_class
from graphclinic.grading.syllabus import Syllabus, chosen_exercises, whole_labs
from graphclinic.grading.tables import Table

Say = Callable[[str], None]


@dataclass(frozen=True)
class Request:
    sources: Sequence[Path]
    roster: Path | None
    only: str | None
    table: Path | None
    feedback: Path | None
    platform: str | None
    limits: Limits
    at_once: int
    only_list: bool


def _tell(say: Say, lines: Iterable[str]) -> None:
    for line in lines:
        say(line)


class _Session:
    def __init__(self, request: Request, table: Path, say: Say) -> None:
        self.request, self.say, self.marks = request, say, Table(table)
        self.pages = request.feedback or table.parent / f"{table.stem}-feedback"
        self.gradebook = Table(table.parent / f"{table.stem}-{request.platform}.csv")
        self.tables = [table, self.gradebook.path] if request.platform else [table]
        inputs = [*request.sources, *filter(None, [request.roster])]
        tables.check_places(inputs, self.tables, self.pages)

    def _run(self, room: Classroom, ledger: Ledger, scratch: Path) -> None:
        if room.kept and room.waiting:
            self.marks.write(tables.marks_rows(list(room.results().values())))
        with closing(room.run(self.request.at_once, scratch)) as finished:
            for count, (job, outcome) in enumerate(finished, 1):
                with suppress(OSError):  # the CSV file matters more, and reports a full disk
                    ledger.save()
                self.marks.write(tables.marks_rows(list(room.results().values())))
                score = f"{sum(mark.points for mark in outcome.marks)} of {len(outcome.marks)}"
                summary = score if outcome.is_graded else outcome.marks[0].feedback
                self.say(f"[{count}/{len(room.waiting)}] {job.file.name}: {summary}")

    def _write(self, table: Table, rows: tables.Rows, title: str) -> None:
        table.write(rows)
        if table.spare:
            self.say(f"{table.path} is locked, perhaps by a spreadsheet, and is out of date.")
        self.say(f"{title}: {table.spare or table.path}")

    def _report(self, room: Classroom) -> bool:
        found, results, omissions = room.found, room.results(), []
        self._write(self.marks, tables.marks_rows(list(results.values())), "Marks")
        if platform := self.request.platform:
            book = gradebooks.gradebook(platform, results, room.syllabus, found.is_settled)
            self._write(self.gradebook, book.rows, f"For {platform.title()}")
            _tell(self.say, (f"  {line}" for line in [book.advice, *book.omissions]))
            omissions = book.omissions
        write_pages(list(results.values()), found.doubts, self.pages)
        self.say(f"Feedback and chart: {self.pages / 'index.html'}")
        _tell(self.say, listing.open_questions(found))
        failed = any(mark.status == "not graded" for r in results.values() for mark in r.marks)
        locked = self.marks.spare or self.gradebook.spare
        return found.is_settled and not (failed or omissions or locked)

    def grade(self, found: Class, syllabus: Syllabus, scratch: Path) -> bool:
        if self.request.platform:
            gradebooks.check_ids(self.request.platform, found.students)
        tables.check_writable(self.tables, self.pages)
        ledger = Ledger(self.marks.path)
        _tell(self.say, [*listing.remarks(found), *listing.open_questions(found)])
        room = Classroom(found, syllabus, self.request.limits, ledger.outcomes)
        if ledger.was_damaged:
            self.say(f"{ledger.path} is damaged, so every notebook runs again.")
        if room.kept:
            self.say(f"Unchanged and already graded: {room.kept} (kept in {ledger.path}).")
        to_run = f"Notebooks to run: {len(room.waiting)}, {self.request.at_once} at a time."
        self.say(f"Students: {len(found.students)}. {to_run}")
        try:
            self._run(room, ledger, scratch)
        except KeyboardInterrupt:
            self.say("Finished marks are kept. The same command goes on from here.")
            raise
        return self._report(room)


def grade(request: Request, say: Say) -> bool:
    """False if something needs the instructor's attention, which has then been said."""
    chosen = None if request.only is None else chosen_exercises(request.only)
    roster = read_roster(request.roster) if request.roster else None
    if roster and roster.warning:
        say(roster.warning)
    session = _Session(request, request.table, say) if request.table else None
    named = [request.roster, *([*session.tables, session.pages] if session else [])]
    ours = {path.resolve() for path in named if path}

    def is_ours(path: Path) -> bool:
        return not path.is_symlink() and (path.resolve() in ours or tables.is_result(path))

    with tempfile.TemporaryDirectory(prefix="graphclinic-", ignore_cleanup_errors=True) as scratch:
        files = take_inventory(request.sources, Path(scratch), is_ours)
        found = find_class(files, legible(request.sources[0].resolve().name), roster)
        if session and not request.only_list:
            handed_in = {lab for file in files for lab in file.labs}
            return session.grade(found, chosen or whole_labs(handed_in), Path(scratch))
    _tell(say, listing.who_was_found(found))
    say(f"Students: {len(found.students)}.")
    _tell(say, listing.open_questions(found))
    return True
