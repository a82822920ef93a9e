"""From the commands of a checkout's script to steps, with tfci's own in place of the weak ones."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tfci import common_steps as steps
from tfci.config.load import Config
from tfci.plan import Bats, Bazel, CollectWheels, Command, Ref, StageFiles, Step, Upload
from tfci.scripts.trace import trace
from tfci.upstream import SCRIPTS

C = TypeVar("C", bound=Command)


def find_script(config: Config, name: str) -> Path | None:
    script = SCRIPTS / name
    return script if (config.root / script).is_file() else None


def script_steps(script: Path, config: Config) -> list[Step]:
    return [step for command in trace(script, config) for step in _translate(command, config)]


def _translate(command: Command, config: Config) -> Iterator[Step]:
    program, text = Path(command.argv[0]).name, " ".join(command.argv)
    built = re.search(r"(?:^|[ /])(bazel-bin(?:/[^\s*/]+(?=[\s/]))*)", text)
    if program in ("bazel", "bazelisk"):
        step = Bazel.like(command)
        # Bazel 9 has no such command, and a green run must not fail over a printout.
        yield replace(step, may_fail=True) if step.command.verb == "analyze-profile" else step
    elif program == "bats":
        yield Bats.like(command)
    elif "rename_and_verify_wheels.sh" in text:
        yield steps.verify(config, Ref.BUILT_WHEELS)
    elif built and ".whl" in text and re.search(r"\bcp\b", text) and str(config.output_dir) in text:
        yield CollectWheels(folder=built[1], where=command.where)
    elif upload := _staging(command, config):
        yield upload
    elif re.search(
        r"\b(gsutil|gcloud storage)\b.* '?gs://\S*$|\btwine upload\b|\bdocker push\b", text
    ):
        yield Upload.like(command)
    else:
        yield replace(
            command,
            edits_sources="update_version" in text or program in ("cp", "mv", "patch", "sed"),
        )


def _staging(command: Command, config: Config) -> StageFiles | None:
    argv = list(command.argv)
    folder = f"{config.output_dir}/"
    if argv[0] == "powershell" and "cp " in argv[-1]:
        # The folder's name may hold the quotes that the script wraps it in.
        argv = [w.replace("\0", folder) for w in shlex.split(argv[-1].replace(folder, "\0"))]
    if argv[0] not in ("gsutil", "gcloud") or "cp" not in argv:
        return None
    *sources, uri = (word for word in argv[argv.index("cp") + 1 :] if not word.startswith("-"))
    if not sources or not all(source.startswith(folder) for source in sources):
        return None
    patterns = tuple(source.removeprefix(folder) for source in sources)
    return StageFiles(
        files=Ref.OUTPUTS, patterns=patterns, uri=uri or steps.staging_uri(config.settings)
    )
