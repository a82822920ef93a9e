"""From a script's command to steps, with tfci's own in place of those that it knows exactly.

Traced and live runs both come through here. A command that is not in a known form runs as written.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfci import common_steps, masking, upstream
from tfci.config.load import Config
from tfci.plan import Bats, Bazel, CollectWheels, Command, Ref, StageFiles, Step, Upload
from tfci.scripts import stand_ins, uploads
from tfci.scripts.syntax import name_of, parse, text_of

EDITORS = ("cp", "install", "ln", "mv", "patch")
IN_PLACE = re.compile(r"-[a-zA-Z]*i.*|--in-place.*")
_BUILT = r"(?:\S*/)?(bazel-bin(?:/[^\s*/]+)*)"
_LISTING_TOOLS = re.compile(r"(\S*/)?(find(\.exe)?|ls|sort|head|tail|awk|cut)")


def translate(command: Command, config: Config) -> list[Step]:
    """Return the steps for a command. Its `env` and `cwd` are the script's own at that point."""
    masking.learn({name: value for name, value in command.env.items() if value})
    masking.learn_arguments(command.argv)
    settings = {name: value for name, value in command.env.items() if name.startswith("TFCI_")}
    if command.where == "container":
        # `docker exec` starts each command afresh, whatever the script has changed.
        command = replace(command, cwd=None, env={})
    assigned, argv = _unwrapped(command.argv)
    program = Path(argv[0]).name
    if Path(command.argv[0]).name in ("bazel", "bazelisk"):
        step = Bazel.like(command)
        # Bazel 9 has no such command, and a green run must not fail over a printout.
        return [replace(step, may_fail=True) if step.command.verb == "analyze-profile" else step]
    if program == "bats":
        return [Bats.like(command)]
    if _runs_verification(argv) and not command.may_fail:
        return _verification(command, {**settings, **assigned}, config)
    if parts := _split_around_verification(argv):
        shell = replace(command, env={**command.env, **settings, **assigned}, globs=())
        return [step for part in parts for step in translate(replace(shell, argv=part), config)]
    if (collect := _collection(command, argv, config)) and not command.may_fail:
        return [collect]
    if uploads.may_upload(argv):
        names_outputs = any(str(config.output_dir) in w or ".whl" in w for w in argv)
        staging = None if command.may_fail else _staging(argv, config)
        return [staging or Upload.like(command, sends_outputs=names_outputs)]
    return [replace(command, edits_sources=_edits_sources(argv))]


def _unwrapped(argv: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Look past `sudo` and `env NAME=VALUE`. Return the variables set, and the command."""
    words, assigned = list(argv), {}
    while words[1:] and words[0] in ("sudo", "env") and not words[1].startswith("-"):
        del words[0]
        while words[1:] and (match := re.fullmatch(r"(?s)(\w+)=(.*)", words[0])):
            assigned[match[1]] = match[2]
            del words[0]
    return assigned, words


def _edits_sources(argv: Sequence[str]) -> bool:
    """Recognise the quick editors. During a long command, the user's own edits would be undone."""
    program = Path(argv[0]).name
    return (
        program in EDITORS
        or (program == "sed" and any(map(IN_PLACE.fullmatch, argv[1:])))
        or list(argv[:2]) == ["git", "apply"]
        or any(word.endswith(Path(upstream.UPDATE_VERSION).name) for word in argv[:2])
    )


def _runs_verification(argv: Sequence[str]) -> bool:
    return list(argv[:-1]) in ([], ["bash"]) and Path(argv[-1]).name == upstream.VERIFY.name


def _verification(command: Command, changes: dict[str, str | None], config: Config) -> list[Step]:
    changed = config.changed({n: v or "" for n, v in changes.items() if n.startswith("TFCI_")})
    step = common_steps.verify(changed, Ref.BUILT_WHEELS)
    step = replace(step, where=command.where, env=command.env if command.where == "host" else {})
    if not (change := stand_ins.first_change(upstream.VERIFY, changed)):
        return [step]
    # The fork's own script repairs the wheel. tfci's checks then run on what it leaves.
    note = (
        f"{change} is not part of tfci's verification, so that script runs too, at its own speed."
    )
    own = replace(command, note=note, env={**command.env, **changes})
    return [own, replace(step, options=replace(step.options, plat=None))]


def _split_around_verification(argv: Sequence[str]) -> list[tuple[str, ...]]:
    """Split `bash -c "VERIFY && REST"` in two, so that the first half can take the fast path."""
    if len(argv) != 3 or list(argv[:2]) != ["bash", "-c"]:
        return []
    name = re.escape(upstream.VERIFY.name)
    match = re.fullmatch(rf"\s*((?:bash +)?[\w./-]*{name}) *(?:&&(.+))?", argv[2])
    # After `||`, `;` or `&`, the rest would run even if verification failed.
    if not match or re.search(r"\|\||;|(?<![&>])&(?![&>])", match[2] or ""):
        return []
    return [tuple(match[1].split()), *([("bash", "-c", match[2].strip())] if match[2] else [])]


def _collection(command: Command, argv: list[str], config: Config) -> CollectWheels | None:
    """Recognise a command that does nothing but copy wheels from bazel-bin to the output folder."""
    text = " ".join(argv).replace(str(config.output_dir), "OUT").replace(f"{config.root}/", "")
    if argv[:2] == ["bash", "-c"] and len(argv) == 3 and _only_lists_and_copies(argv[2]):
        match = re.search(rf"{_BUILT}[\s/].*\.whl.*\| *xargs .*cp \S+ OUT/?$", text)
        pattern = "*.whl"
    else:
        finds = rf"\S*find(?:\.exe)? (?:-L )?{_BUILT}/? -i?name (\S*\.whl) -exec cp \{{\}} OUT/? ;"
        copies = rf"cp(?: -[fvL]+)? {_BUILT}/([^\s/]*\.whl|(?<=wheel_house/)\*) OUT/?"
        match = re.fullmatch(finds, text) or re.fullmatch(copies, text)
        pattern = match[2] if match else ""
    if not match or command.cwd:
        return None
    return CollectWheels(folder=match[1], pattern=pattern, where=command.where, instead_of=command)


def _only_lists_and_copies(script: str) -> bool:
    root = parse(script.encode(errors="surrogateescape"))
    if root.has_error or [child.type for child in root.children] != ["pipeline"]:
        return False
    *listers, last = root.children[0].named_children
    are_plain = all(node.type == "command" for node in (*listers, last))
    only_list = all(
        _LISTING_TOOLS.fullmatch(name_of(c)) and "-exec" not in text_of(c) for c in listers
    )
    return are_plain and only_list and name_of(last) == "xargs"


def _staging(argv: list[str], config: Config) -> StageFiles | None:
    """Recognise a plain copy of outputs into a bucket's folder."""
    folder = f"{config.output_dir}/"
    if argv[0] == "powershell":
        # The folder's name may hold the quotes that the script wraps it in.
        argv = [w.replace("\0", folder) for w in shlex.split(argv[-1].replace(folder, "\0"))]
    words = [word for word in argv if word not in ("-m", "-q", "-n", "--no-clobber", "--quiet")]
    tool = next(
        (t for t in (["gsutil"], ["gcloud", "storage"]) if words[: len(t) + 1] == [*t, "cp"]), None
    )
    if not tool or len(words) < len(tool) + 3:
        return None
    *sources, uri = words[len(tool) + 1 :]
    uri = uri or common_steps.staging_uri(config.settings)
    is_folder = (
        re.fullmatch(r"gs://[^/]+(/(.*/)?)?", uri)
        or uri == config.settings.artifact_staging_gcs_uri
    )
    patterns = tuple(source.removeprefix(folder) for source in sources)
    if not is_folder or any("/" in name or name in sources for name in patterns):
        return None
    return StageFiles(files=Ref.OUTPUTS, patterns=patterns, uri=uri)
