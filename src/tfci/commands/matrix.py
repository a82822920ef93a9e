"""A job for each cell of a table: checked first, then run in turn."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfci.config.load import Config, load_config
from tfci.config.matrix import Cell, describe, expand, for_each_cell, load_cell
from tfci.errors import CheckError, TfciError, TimeLimitError
from tfci.jobs.table import require_job
from tfci.plan import Plan

if TYPE_CHECKING:
    from tfci.run_record import Record


@dataclass(frozen=True)
class PlannedCell:
    name: str
    """Fit for a folder, or for an artifact of a workflow."""
    cell: Cell
    config: Config
    plan: Plan


def plan_cells(job: str, patterns: Sequence[str], root: Path) -> list[PlannedCell]:
    plan = require_job(job).plan
    cells = expand(patterns, root)
    names: dict[str, str] = {}
    for cell in cells:
        name = re.sub(r"[^\w.]+", "-", cell).strip("-.")[-120:]
        names[cell] = f"{name}-{len(names)}" if name in names.values() else name

    def plan_cell(envs: str) -> PlannedCell:
        config = load_cell(envs, root)
        config = config.changed({"TFCI_OUTPUT_DIR": str(config.output_dir / names[envs])})
        return PlannedCell(names[envs], describe(config), config, plan(config))

    return for_each_cell(cells, plan_cell)


def _include(cell: "Record", name: str, whole: "Record") -> None:
    """Copy a cell's results into the matrix's record, so that one report covers them all."""
    from tfci.run_record import TestResult

    whole.outputs += cell.outputs
    whole.findings += cell.findings
    whole.invocations += cell.invocations
    whole.warnings += [f"{name}: {warning}" for warning in cell.warnings]
    whole.tests += [test.model_copy(update={"name": f"{name}: {test.name}"}) for test in cell.tests]
    for target in cell.failure.targets if cell.failure else ():
        whole.tests.append(
            TestResult(name=f"{name}: {target.label}", status="failed", log=target.log)
        )


def run_cells(cells: list[PlannedCell], as_json: bool) -> None:
    from tfci.run_record import StageResult
    from tfci.runner.report_files import withdraw_reports
    from tfci.runner.run import run_inside
    from tfci.runner.session import session

    first = cells[0].config
    whole = {"TFCI_OUTPUT_DIR": str(first.output_dir.parent), "TFCI_INDEX_HTML_ENABLE": "1"}
    with session("matrix", load_config("", first.root).changed(whole), as_json) as run:
        run.record.stages = [StageResult(name=planned.cell.tfci) for planned in cells]
        for planned in cells:
            withdraw_reports(first.root, planned.config.output_dir)
        results = run.record.details["cells"] = []
        notes = run.record.details["conclusion"] = []
        for planned in cells:
            envs, folder = planned.cell.tfci, planned.config.output_dir
            failure = None
            try:
                with run.stage(envs, fold=False):
                    record = run_inside(planned.plan, planned.config, as_json, "log")
                    _include(record, envs, run.record)
                    if record.failure:
                        raise CheckError(record.failure.cause, record.failure.fix)
            except TimeLimitError:
                raise
            except TfciError as error:
                failure = f"{error.cause} {error.fix}"
                notes.append(f"{envs}: {failure}")
            results.append(
                {
                    "tfci": envs,
                    "output_dir": folder,
                    "status": "failed" if failure else "passed",
                    "failure": failure,
                }
            )
        if notes:
            raise CheckError(
                f"{len(notes)} of {len(cells)} cells failed.",
                "Each cell's folder has its own log and report.",
            )
