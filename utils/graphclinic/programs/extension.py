"""`%load_ext graphclinic`: explain each failing cell, and add the `%%diagnose` magic."""

import argparse
import ast
import inspect
import shlex
from typing import Any

from graphclinic.catalogue import extension
from graphclinic.errors import ClinicError
from graphclinic.errortext import without_our_frames


def _diagnose_cell(shell: Any, line: str, cell: str) -> Any:
    from IPython.display import display

    from graphclinic.diagnosis.api import users_files
    from graphclinic.engine.experiment import workbench
    from graphclinic.programs.api import Options, watch_here
    from graphclinic.programs.journal import Journal

    parser = argparse.ArgumentParser("%%diagnose", exit_on_error=False, add_help=False)
    parser.add_argument("--xla", action="store_true")
    parser.add_argument("--tpu")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--timeout", type=float)
    try:
        given, unknown = parser.parse_known_args(shlex.split(line))
    except argparse.ArgumentError as error:
        raise ClinicError(f"%%diagnose: {error}") from None
    if unknown:
        raise ClinicError(f"%%diagnose takes --xla, --tpu, --steps and --timeout, not {unknown[0]}")
    options = Options(**vars(given))
    source = "\n" + shell.transform_cell(cell)  # the magic's own line is the first
    name = shell.compile.cache(source, shell.execution_count)
    code = compile(source, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if code.co_flags & inspect.CO_COROUTINE:
        raise ClinicError("%%diagnose cannot run `await`. Move that line to a cell of its own.")
    with workbench() as folder:
        journal = Journal(folder)
        raised = watch_here(
            lambda: exec(code, shell.user_global_ns, shell.user_ns),
            journal,
            options.steps,
            in_scratch=options.steps is not None,
        )
        report = options.review(journal, users_files())
    if not (isinstance(raised, Exception) and any(gap.traceback for gap in report.incomplete)):
        return report
    # An ordinary Python error fails the cell, exactly as it would without the magic.
    if report.findings:
        display(report)
    raise without_our_frames(raised)


def load_ipython_extension(shell: Any) -> None:
    def diagnose(line: str, cell: str) -> Any:
        """Run the cell as usual, watch it, and report. Takes --xla, --tpu CHIP and --steps N."""
        return _diagnose_cell(shell, line, cell)

    extension.load_ipython_extension(shell)
    shell.register_magic_function(diagnose, "cell")


def unload_ipython_extension(shell: Any) -> None:
    extension.unload_ipython_extension(shell)
    shell.magics_manager.magics["cell"].pop("diagnose", None)
