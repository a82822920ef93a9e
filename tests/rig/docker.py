"""Real Docker and Podman engines of the tests' own, and images made without a registry."""

import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from rig.bazel import QUICK_START
from rig.command import environment, wait_until
from rig.tools import AS_ROOT, AUDITWHEEL_61, require
from tfci.bazel.installing import tools_folder

BARE_IMAGE, TOOLS_IMAGE = "tfci-test-bare", "tfci-test-tools"
_BARE_PROGRAMS = "bash cat chown cp env head id ls rm setsid sh sleep stat tail touch"
_BASE = {"etc/passwd": b"root:x:0:0::/root:/bin/bash\n", "etc/group": b"root:x:0:\n"}


class Engine:
    def __init__(self, client, variables):
        self.client, self.variables = client, variables

    def docker(self, *args, check=True, **options):
        done = subprocess.run(
            [self.client, *args], env=environment(self.variables), capture_output=True, **options
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.decode().strip()

    def containers(self):
        return self.docker("ps", "--all", "--format", "{{.Names}}").split()

    def commands_in(self, container):
        return self.docker("top", container, "-o", "pid,stat,args")

    def import_image(self, name, files, links=(), changes=()):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for path, data in {**_BASE, **files}.items():
                entry = tarfile.TarInfo(path)
                entry.size, entry.mode = len(data), 0o755
                archive.addfile(entry, io.BytesIO(data))
            for folder, mode in (("tmp", 0o1777), ("root", 0o700)):
                entry = tarfile.TarInfo(folder)
                entry.type, entry.mode = tarfile.DIRTYPE, mode
                archive.addfile(entry)
            for link in links:
                entry = tarfile.TarInfo(link)
                entry.type, entry.linkname = tarfile.SYMTYPE, f"usr/{link}"
                archive.addfile(entry)
        self.docker(
            "import", *(f"--change={c}" for c in changes), "-", name, input=buffer.getvalue()
        )


def bare_files():
    """Only bash, and a few programs of coreutils and util-linux."""
    files = {}
    for program in map(shutil.which, _BARE_PROGRAMS.split()):
        files[f"bin/{Path(program).name}"] = Path(program).read_bytes()
        for library in re.findall(
            r"(/\S+) \(0x", subprocess.check_output(["ldd", program], text=True)
        ):
            files[library[1:]] = Path(library).read_bytes()
    return files


def tools_arguments():
    """The tools image borrows this machine's compiler, Python and Bazel, but has no tfci."""
    python = (AUDITWHEEL_61 / "bin/python").resolve().parents[1]
    folders = {
        "/usr",
        "/etc/alternatives",
        "/etc/ld.so.conf",
        "/etc/ld.so.conf.d",
        str(python),
        sys.base_prefix,
    }
    mounts = [f"{folder}:{folder}" for folder in sorted(folders)]
    mounts += [f"{AUDITWHEEL_61}:/opt/python", f"{tools_folder().parent}:{tools_folder().parent}"]
    return " ".join(["--network=none", *(f"-v {mount}:ro" for mount in mounts)])


def _import_tools_image(engine):
    bazel = f'#!/bin/sh\nexec {tools_folder()}/bazel {QUICK_START} "$@"\n'
    files = {"opt/bin/bazel": bazel.encode()}
    changes = ["ENV PATH=/opt/bin:/opt/python/bin:/usr/bin", "ENV PIP_NO_INDEX=1"]
    engine.import_image(TOOLS_IMAGE, files, ("bin", "lib", "lib64"), changes)


def path_without(folder, *names):
    """Return a PATH that has every program of this one but these."""
    folder.mkdir()
    programs = {p.name: p for f in reversed(os.get_exec_path()) for p in Path(f).glob("*")}
    for name in programs.keys() - set(names):
        (folder / name).symlink_to(programs[name])
    return str(folder)


@contextmanager
def podman_engine():
    """Podman with a store of its own, on a PATH that has no `docker`."""
    folder = Path(tempfile.mkdtemp(prefix="podman-"))
    (folder / "storage.conf").write_text(
        f'[storage]\ndriver="vfs"\ngraphroot="{folder}/data"\nrunroot="{folder}/run"\n'
        f'rootless_storage_path="{folder}/data"\n'
    )
    (folder / "containers.conf").write_text(
        "[containers]\ndefault_ulimits=[]\n"
        f'[engine]\ncgroup_manager="cgroupfs"\nevents_logger="none"\ntmp_dir="{folder}/tmp"\n'
        f'[network]\nnetwork_config_dir="{folder}/networks"\n'
    )
    variables = {
        "CONTAINERS_CONF": folder / "containers.conf",
        "CONTAINERS_STORAGE_CONF": folder / "storage.conf",
        "PATH": path_without(folder / "bin", "docker"),
    }
    engine = Engine(require("podman"), variables)
    try:
        engine.import_image(BARE_IMAGE, bare_files())
        _import_tools_image(engine)
        yield engine
    finally:
        engine.docker("rm", "--all", "--force", "--time=0", check=False)
        subprocess.run([*AS_ROOT, "rm", "-rf", folder])


@contextmanager
def docker_engine():
    # A socket's path must be short, which pytest's folders are not.
    folder = Path(tempfile.mkdtemp(prefix="dockerd-"))
    folder.chmod(0o755)
    socket = folder / "docker.sock"
    engine = Engine(
        "docker", {"DOCKER_HOST": f"unix://{socket}", "DOCKER_CONFIG": folder / "client"}
    )
    (folder / "daemon.json").write_text("{}")
    argv = [
        *AS_ROOT, "env", f"PATH={os.environ['PATH']}:/usr/sbin:/sbin", require("dockerd"),
        f"--config-file={folder}/daemon.json", f"--data-root={folder}/data",
        f"--exec-root={folder}/run", f"--pidfile={folder}/pid", f"--host=unix://{socket}",
        "--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false",
        "--ip-masq=false",
    ]  # fmt: skip
    with (folder / "log").open("wb") as log:
        daemon = subprocess.Popen(argv, stdout=log, stderr=log, start_new_session=True)

    def answers():
        assert daemon.poll() is None, (folder / "log").read_text()
        return socket.exists() and "Server" in engine.docker("version", check=False)

    try:
        wait_until(answers, "dockerd")
        subprocess.run([*AS_ROOT, "chmod", "666", socket], check=True)
        engine.import_image(BARE_IMAGE, bare_files())
        _import_tools_image(engine)
        yield engine
    finally:
        if daemon.poll() is None:
            engine.docker("rm", "--force", *engine.containers(), check=False)
            subprocess.run([*AS_ROOT, "kill", (folder / "pid").read_text()])
        daemon.wait(60)
        subprocess.run([*AS_ROOT, "umount", folder / "run/netns/default"], capture_output=True)
        subprocess.run([*AS_ROOT, "rm", "-rf", folder])
