"""What a review of a program left out, and which of that makes its report incomplete.

A step that was not examined always does. A function in a `tf.data` pipeline is no step, and its
tracing and its errors are watched even when its values are not. It does only if its copy failed
and nothing else was examined.
"""

from graphclinic.diagnosis import gaps
from graphclinic.diagnosis.gaps import Gap
from graphclinic.programs.journal import End, Journal, OtherBackend, OwnError, Part, Unwatched
from graphclinic.programs.report import not_watched_sentence

# The worker loads such a file itself, so this also works for a step that cannot be copied.
AS_A_FUNCTION = (
    "Put the step into a file with a function make_args(), which returns its arguments, and run "
    "`graphclinic diagnose FILE:FUNCTION`."
)
_NOTHING_WATCHED = Gap(
    "Nothing was watched, because the code ran no tf.function, Keras step, tf.data function or "
    "gradient tape.",
    "Run the code that trains. To diagnose one function, a file must define make_args(), which "
    "returns its arguments.",
)


class Omissions:
    def __init__(self, journal: Journal) -> None:
        self.not_watched: list[str] = []
        self._gaps: list[Gap] = []
        self._minor: list[Gap] = []
        self._journal = journal
        for part in journal.parts():
            if part.unseen:
                self.skip(part, part.unseen, is_minor=part.kind == "eager tape")

    def add(self, *found: Gap) -> None:
        self._gaps += found

    def skip(
        self, part: Part, why: str, next_step: str = AS_A_FUNCTION, is_minor: bool = False
    ) -> None:
        entry = f"{part.name}: {why}"
        self.not_watched.append(entry)
        listed = self._minor if is_minor or part.kind == "pipeline" else self._gaps
        listed.append(Gap(not_watched_sentence(entry), next_step))

    def _of_the_run(self, end: End) -> list[Gap]:
        found = [gaps.other_backend(each.name) for each in self._journal.all(OtherBackend)]
        if end.how in ("interrupted", "terminated"):
            found.append(gaps.INTERRUPTED)
        if end.failure and end.failure.refusal:
            found.append(gaps.refused("The program was stopped.", end.failure.refusal))
        if end.status:
            reason = f"The program failed with the exit status {end.status}."
            found.append(Gap(reason, "Look for the cause in its output, and run this again."))
        return found

    def _of_the_watcher(self) -> list[Gap]:
        found = [gaps.own_failure(each.text) for each in self._journal.all(OwnError)]
        for each in self._journal.all(Unwatched):
            self.not_watched.append(each.entry)
            found.append(Gap(not_watched_sentence(each.entry), AS_A_FUNCTION))
        return found

    def gaps(self, end: End, examined: list[Part], xla: bool, has_findings: bool) -> list[Gap]:
        """The gap that explains the most comes first."""
        by_errors = sorted(self._gaps, key=lambda gap: not gap.traceback)
        found = [*self._of_the_run(end), *by_errors, *self._of_the_watcher()]
        if not (found or has_findings):
            if not examined:
                found = self._minor or [_NOTHING_WATCHED]
            elif xla and all(part.kind == "pipeline" for part in examined):
                reason = "Nothing was tried under XLA, because the code ran no step."
                found = [Gap(reason, "Run the code that trains.")]
        return list(dict.fromkeys(found))
