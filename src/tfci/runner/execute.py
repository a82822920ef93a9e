"""Carrying out each kind of step."""

import shlex
import stat
from pathlib import Path

from tfci import plan
from tfci.bazel import invoking as bazel
from tfci.bazel.flags import value_of
from tfci.bazel.rerun import any_command, own_flags
from tfci.config.checkout import STATE
from tfci.config.load import Config
from tfci.docker.image import run_docker
from tfci.errors import CheckError, PassedThrough, StepError
from tfci.run_record import FILE_NAME as RECORD_NAME
from tfci.run_record import Failure, Invocation, StageResult
from tfci.runner import output_folder
from tfci.runner.edits import Edits
from tfci.runner.ledger import editing_ledger
from tfci.runner.log import FILE_NAME as LOG_NAME
from tfci.runner.log import MARK
from tfci.runner.machines import Machines
from tfci.runner.recorder import Recorder
from tfci.runner.sources import all_files
from tfci.runner.state import scratch
from tfci.runner.steps import checks, collecting, staging, verifying
from tfci.runner.steps.commands import failure_of, resolved_argv


class Executor:
    def __init__(self, config: Config, recorder: Recorder, edits: Edits) -> None:
        self._config, self._recorder, self._edits = config, recorder, edits
        self._root, self._log, self._record = config.root, recorder.run_log, recorder.record
        self.machines = Machines(config)
        self._last_build: collecting.Build | None = None

    def run_stage(self, stage: plan.Stage, result: StageResult) -> None:
        for step in stage.steps:
            self._log.say(f"+ {step.describe()}")
            self._run(step, result)
        failed = [test.name for test in self._record.tests_that("failed")]
        if stage.name.startswith("check") and failed:
            raise CheckError(f"These checks failed: {'; '.join(failed)}.", "Mend what they list.")

    def _run(self, step: plan.Step, result: StageResult) -> None:
        config, recorder, machine = self._config, self._recorder, self.machines.of(step)
        match step:
            case plan.StartContainer():
                self._start(step)
            case plan.Docker():
                run_docker(step, self.machines.host, self._root, self._log.write)
            case plan.Bats():
                with scratch(self._root) as folder:
                    self._record.tests += checks.bats(step, machine, self._root, folder, self._log)
                self._note_links(step, int(bool(self._record.tests_that("failed"))))
            case plan.UpdateLock():
                with self._edits.watching(only=r"lock|^requirements.*\.txt$"):
                    self._bazel(step)
            case plan.Bazel():
                self._bazel(step)
            case plan.Command(edits_sources=True):
                with self._edits.watching():
                    self._command(step)
            case plan.Script():
                with self._log.out_of_the_way():
                    self._command(step)
            case plan.Command():
                self._command(step)
            case plan.CollectWheels():
                collecting.collect_wheels(step, self._built(), config, recorder)
            case plan.CollectArchives():
                collecting.collect_archives(step, self._built(), config, recorder)
            case plan.Retag():
                build = None if step.folder else self._built()
                collecting.retag(step, build, config, recorder, self.machines.host)
            case plan.Verify():
                result.parts = verifying.verify_wheels(step, machine, config, recorder)
            case plan.CheckArchives():
                verifying.check_archives(machine, config, recorder)
            case plan.StageFiles():
                staging.stage(step, config, recorder)
            case plan.CheckCase():
                self._record.tests.append(
                    checks.check_case(all_files(self._root, config.output_dir))
                )
            case plan.Lint():
                self._record.tests.append(checks.lint(step, machine, self._root, self._log))

    def _start(self, step: plan.StartContainer) -> None:
        digest, fate = self.machines.start(step)
        self._record.image, self._record.image_digest = step.image, digest
        self._log.say(f"Container {fate}.\n{MARK} image digest: {digest}")

    def _built(self) -> collecting.Build:
        if not self._last_build:
            raise StepError("There is no Bazel build to collect from.", "Build before copying.")
        return self._last_build

    def _command(self, step: plan.Command) -> None:
        output_dir, dist = self._config.output_dir, self._root / "dist"
        before = output_folder.stamps(output_dir)
        argv = resolved_argv(step, self._root, output_dir)
        done = self.machines.of(step).run(
            argv, cwd=step.cwd or self._root, env=step.env, sink=self._log.write
        )
        for path in output_folder.changed_since(before, output_dir):
            if not path.name.startswith(LOG_NAME):
                # A copy of Bazel's read-only output would stop the same copy on the next run.
                path.chmod(path.stat().st_mode | stat.S_IWUSR)
                self._recorder.add_output(path)
        if argv[0] == "cp" and self._root / argv[-1] == dist:
            self._recorder.own((dist / Path(source).name for source in argv[1:-1]), "output")
        self._note_links(step, done.code)
        if done.code and not step.may_fail:
            raise failure_of(step, done)

    def _note_links(self, step: plan.Command, code: int) -> None:
        if links := self._log.take_links():
            self._record.invocations.append(
                Invocation(command=step.describe(), exit_code=code, links=links)
            )

    def _bazel(self, step: plan.Bazel) -> bazel.Outcome:
        machine, settings = self.machines.of(step), self._config.settings
        self._claim_disk_cache(step)
        started = self._root / STATE / "build-started"
        started.touch()
        with scratch(self._root) as folder:
            outcome = bazel.run_bazel(
                step, machine, self._root, folder, self._log, settings.bazel_retries
            )
        self._record.invocations.append(
            Invocation(
                command=step.describe(),
                exit_code=outcome.code,
                attempts=outcome.attempts,
                actions=outcome.events.actions,
                links=self._log.take_links(),
            )
        )
        bazel.attach_test_logs(outcome.events, machine)
        self._record.tests += outcome.events.tests
        if trouble := bazel.cache_trouble(outcome.output):
            self._recorder.warn(trouble)
        profile = self._root / (value_of("profile", step.argv) or "")
        if profile.is_file():
            self._recorder.add_output(profile)
        if outcome.code and step.verb == "analyze-profile":
            self._recorder.warn(
                "This Bazel cannot analyze-profile. Open the profile in chrome://tracing instead."
            )
        elif outcome.code and not step.may_fail:
            raise self._explained(step, outcome)
        if step.verb == "build":
            self._last_build = collecting.Build(step, outcome.events, machine, started, self._bazel)
        return outcome

    def _claim_disk_cache(self, step: plan.Bazel) -> None:
        """`tfci clean --caches` may remove a cache only if a run of tfci's began it."""
        cache = self._root / (value_of("disk_cache", step.argv) or "")
        if cache.is_relative_to(self._config.output_dir) and not cache.exists():
            with editing_ledger(self._root) as ledger:
                ledger.caches.add(cache)

    def _explained(self, step: plan.Bazel, outcome: bazel.Outcome) -> PassedThrough:
        meaning = outcome.meaning
        tries = f" in each of {outcome.attempts} tries" if outcome.attempts > 1 else ""
        cause = f"`bazel {step.verb}` exited {outcome.code}: {meaning.what}{tries}."
        targets = bazel.broken_targets(outcome, self.machines.of(step))
        labels = [target.label for target in targets if target.label]
        labels += [test.name for test in outcome.events.tests if test.status == "failed"]
        common = self._config.settings.bazel_common_args
        rerun = ""
        if labels and meaning.blame == "code" and step.verb != "run":
            mode = "test" if any(t.status == "failed" for t in outcome.events.tests) else "build"
            rerun = any_command(
                self._config.envs, mode, [*own_flags(step, common, self._root), *labels]
            )
            if any(stage.name == "prepare" for stage in self._record.stages):
                # `tfci any` would leave out the edits that this job makes first.
                rerun = shlex.join(["tfci", "repro", f"{self._record.output_dir}/{RECORD_NAME}"])
        self._record.failure = Failure(
            cause=cause, fix=meaning.fix, blame=meaning.blame, targets=targets, rerun=rerun
        )
        return PassedThrough(outcome.code, cause, meaning.fix, meaning.blame)
