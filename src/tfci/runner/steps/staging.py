"""The step that stages files."""

from pathlib import Path

from tfci import plan
from tfci.config.load import Config
from tfci.errors import UsageError
from tfci.runner.ledger import read_ledger
from tfci.runner.recorder import Recorder


def _files_of(step: plan.StageFiles, config: Config, outputs: list[Path]) -> list[Path]:
    if isinstance(step.files, tuple):
        return list(step.files)
    files = sorted({path for pattern in step.patterns for path in config.output_dir.glob(pattern)})
    if step.files == plan.Ref.OUTPUTS:
        return [path for path in files if path in outputs]
    ledger = read_ledger(config.root)
    if unproven := [path.name for path in files if ledger.role_of(path) == "unproven"]:
        raise UsageError(
            f"The run that made {', '.join(unproven)} did not pass all its tests.",
            "Finish that job, or name the files to stage them all the same.",
        )
    return files


def stage(step: plan.StageFiles, config: Config, recorder: Recorder) -> None:
    config.share_with_libraries()
    from tfci.release.bucket.staging import stage_files

    files = _files_of(step, config, recorder.output_paths())
    if not files:
        raise UsageError(
            f"There is no {' or '.join(step.patterns)} to stage in {config.output_dir}.",
            "Build first, or name the files.",
        )
    # Every test is behind this step, so after a failed transfer `tfci stage` may finish it.
    recorder.vouch()
    staged = stage_files(files, step.uri, recorder.log, replace=step.replace)
    for path, result in zip(files, staged, strict=True):
        recorder.note_staged(path, result.size, result.sha256, result.uri)
