"""Every `TFCI_*` setting, with its type. The reference in docs/ is generated from this model."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo

from tfci.errors import SettingsError
from tfci.masking import mask_variable
from tfci.sizes import parse_limit

PREFIX = "TFCI_"


def _switch(text: str) -> bool:
    if text not in ("", "0", "1"):
        raise ValueError("use 1 for on, and 0 or nothing for off")
    return text == "1"


def _matching(pattern: str, form: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if text and not re.fullmatch(pattern, text):
            raise ValueError(f"use {form}")
        return text

    return check


def words(text: str, whole: Sequence[str] = ()) -> tuple[str, ...]:
    """Split as bash splits an unquoted variable, but never inside one of the `whole` paths."""
    pieces = [*map(re.escape, whole), r"[^ \t\n]"]
    return tuple(re.findall(f"(?:{'|'.join(pieces)})+", text))


def _words(text: str, info: ValidationInfo) -> tuple[str, ...]:
    return words(text, info.context or ())


Switch = Annotated[bool, BeforeValidator(_switch), Field(title="switch")]
OptionalSwitch = Annotated[
    bool | None,
    BeforeValidator(lambda text: _switch(text) if text else None),
    Field(title="switch"),
]
Words = Annotated[tuple[str, ...], BeforeValidator(_words), Field(title="words")]
Text = Annotated[str, Field(title="text")]
Size = Annotated[
    int | None,
    BeforeValidator(lambda text: parse_limit(text) if text else None),
    Field(title="size"),
]
BucketUri = Annotated[
    str,
    BeforeValidator(
        _matching(r"gs://[a-z0-9][a-z0-9._-]+[a-z0-9](/.*)?", "the form gs://BUCKET/FOLDER")
    ),
    Field(title="URI"),
]
PythonVersion = Annotated[
    str,
    BeforeValidator(_matching(r"\d+\.\d+(\.\d+)?(-?[a-z]\w*)?", "a version such as 3.12")),
    Field(title="version"),
]
Repository = Annotated[
    str,
    BeforeValidator(_matching(r"@@?[\w.+~-]+", "a repository such as @rules_python, or nothing")),
    Field(title="text"),
]
NumpyVersion = Annotated[str, BeforeValidator(_matching("[12]", "1 or 2")), Field(title="1 or 2")]
Date = Annotated[str, BeforeValidator(_matching(r"\d{8}", "YYYYMMDD")), Field(title="YYYYMMDD")]
Count = Annotated[
    int,
    BeforeValidator(lambda text: int(_matching(r"\d", "a number from 0 to 9")(text) or 0)),
    Field(title="number"),
]


def _about(description: str, default: str = "") -> Any:
    return Field(default, description=description)


class Settings(BaseModel):
    """Each field is the variable of that name in capitals, after `TFCI_`."""

    model_config = ConfigDict(frozen=True, validate_default=True)

    artifact_base_uri: BucketUri = _about("The built-in upload envs stage and publish under it.")
    artifact_final_gar_args: Words = _about("twine's arguments for the second index.")
    artifact_final_gar_enable: OptionalSwitch = _about(
        "Upload to the second index. Empty means on if it has arguments and the first is on."
    )
    artifact_final_gar_simple_url: Text = _about("The second index's simple API, if not derived.")
    artifact_final_gcs_enable: Switch = _about("Publish to the final and latest URIs.")
    artifact_final_gcs_sa_path: Text = _about("Key file that writes releases; else the defaults.")
    artifact_final_gcs_uri: BucketUri = _about("The folder that holds one folder per version.")
    artifact_final_pypi_args: Words = _about("twine's arguments for the index.")
    artifact_final_pypi_enable: Switch = _about("Upload wheels and sdists to the index.")
    artifact_final_pypi_file_limit: Size = _about("The index's limit for one file.")
    artifact_final_pypi_project_limit: Size = _about("The index's quota for one project.")
    artifact_final_pypi_simple_url: Text = _about("The index's simple API, if not derived.")
    artifact_latest_gcs_uri: BucketUri = _about("The folder that mirrors the newest version.")
    artifact_staging_gcs_enable: Switch = _about("Stage a job's outputs after its tests pass.")
    artifact_staging_gcs_uri: BucketUri = _about("The folder that collects one release's files.")
    bazel_bazelrc_args: Words = _about("Bazel's arguments before the verb.")
    bazel_common_args: Words = _about("Bazel's arguments after the verb.")
    bazel_hermetic_cuda_umd_enable: Switch = _about("Read by newer scripts to add CUDA flags.")
    bazel_installer_wheel_target: Words = _about("Built-in recipe: builds the pure wheel to retag.")
    bazel_lib_target: Words = _about("Built-in recipe: builds the C library's archives.")
    bazel_lib_test_targets: Words = _about("Built-in recipe: tests of the C library.")
    bazel_requirements_target: Words = _about("Run to update lock files; else TensorFlow's target.")
    bazel_retries: Count = _about("Retries after infrastructure failures: 0 to 9.", "2")
    bazel_rules_python: Repository = _about(
        "rules_python's repository name, detected if unset. Empty passes it no Python flags."
    )
    bazel_target_selecting_config_prefix: Text = _about("Start of the `--config` names of tests.")
    bazel_test_targets: Words = _about("Built-in recipe: what `pycpp` tests.", "//...")
    bazel_wheel_target: Words = _about("Built-in recipe: builds the wheel.")
    bazel_wheel_test_targets: Words = _about("Built-in recipe: tests of the wheel.")
    build_pip_package_additional_wheel_names: Words = _about("Also build under these names.")
    build_pip_package_args: Words = _about(
        "The wheel build's arguments (2.19 and older, built-in)."
    )
    build_pip_package_base_args: Words = _about("The wheel build's arguments, except its name.")
    build_pip_package_wheel_name_arg: Words = _about("The argument that names the wheel.")
    check_base: Text = _about("The branch that `check changed` compares with; else origin's.")
    check_python_linter: Words = _about("Native check: the linter's command.", "ruff check")
    docker_args: Words = _about("Extra arguments of `docker run`.")
    docker_enable: Switch = _about("Run the job in a container.")
    docker_image: Text = _about("The container's image.")
    docker_pull_enable: Switch = _about("Pull the image first, with four tries.")
    docker_rebuild_args: Words = _about("Arguments of `docker build`, with its context.")
    docker_rebuild_enable: Switch = _about("Build the image first.")
    docker_rebuild_upload_enable: Switch = _about("Push the image after building it.")
    find_bin: Text = _about("The `find` that the scripts call; tfci needs none.", "find")
    git_dir: Text = _about("The checkout's root. tfci sets it.")
    github_actions: Text = _about("`true` means that the job is already in its container.")
    index_html_enable: Switch = _about("Write `index.html` in the output folder.")
    installer_whl_enable: Switch = _about("Export `collaborator_build` and `project_name`.")
    installer_whl_nightly_project_name: Text = _about("The installer wheel's nightly name.")
    installer_whl_project_name: Text = _about("The installer wheel's name.")
    installer_whl_tags: Words = _about("One installer wheel is made for each of these tags.")
    lib_suffix: Text = _about("Added to the C archives' names, as in `-cpu-linux-x86_64`.")
    macos_bazel_test_dir_enable: Switch = _about("On macOS, set `TEST_TMPDIR`.")
    macos_bazel_test_dir_path: Text = _about("The value of `TEST_TMPDIR`.")
    macos_cross_compile_enable: Switch = _about("Left to the machine's owner: copy the SDK.")
    macos_cross_compile_sdk_dest: Text = _about("Where the SDK is copied to.")
    macos_cross_compile_sdk_source: Text = _about("Where the SDK is copied from.")
    macos_install_bazelisk_enable: Switch = _about("Left to the machine's owner: install Bazelisk.")
    macos_install_bazelisk_url: Text = _about("Where Bazelisk comes from.")
    macos_pyenv_install_enable: Switch = _about("Left to the machine's owner: install the Python.")
    macos_twine_install_enable: Switch = _about("Not needed: tfci brings twine.")
    macos_upgrade_pyenv_enable: Switch = _about("Left to the machine's owner: upgrade pyenv.")
    nightly_update_version_enable: Switch = _about("Build under the nightly version and name.")
    nvidia_smi_enable: Switch = _about("Log `nvidia-smi` first.")
    output_dir: Text = _about("Where outputs and logs go. Empty means `build_output`.")
    output_win_docker_dir: Text = _about("The drive's path in a Windows container.")
    pycpp_swap_to_build_enable: Switch = _about("Build the tests without running them.")
    python_verify_pip_install_args: Words = _about("pip's arguments in the install test.")
    python_version: PythonVersion = _about("The Python to build for and to install with.")
    release_extra_files: Words = _about("Patterns of other files that `upload` may publish.")
    release_install_indexes: Words = _about("More simple APIs that users install from.")
    release_matrix: Words = _about("Patterns of the cells that `upload` must find.")
    release_nightly_date: Date = _about(
        "The built-in nightly env's date; else the commit's, in UTC."
    )
    release_require_receipts: Switch = _about("Make `upload` refuse files with no receipt.")
    remote_cache_url: Text = _about("The HTTP or gRPC cache of the built-in cache envs.")
    remote_executor_url: Text = _about("The cluster of the built-in `rbe` env.")
    waive: Words = _about("Ids of findings and gate rules to accept.")
    whl_audit_args: Words = _about("Extra arguments of `auditwheel repair`.")
    whl_audit_enable: Switch = _about("Repair the wheel with auditwheel.")
    whl_audit_library_path: Words = _about("Folders that hold libraries to graft.")
    whl_audit_plat: Text = _about("The platform tag to repair to.")
    whl_bazel_test_enable: Switch = _about("Run Bazel's wheel tests.")
    whl_build_command: Text = _about(
        "Built-in recipe: bash that leaves wheels in `$WHEEL_DIR`, in place of the wheel target."
    )
    whl_import_test_code: Text = _about("Python code to run as the import test.")
    whl_import_test_enable: Switch = _about("Import the installed wheel.", "1")
    whl_numpy_version: NumpyVersion = _about("`1` builds and tests the NumPy 1 variant.", "2")
    whl_repair_command: Text = _about(
        "Repairs `{wheel}` into `{dest_dir}`, in place of auditwheel."
    )
    whl_size_limit: Size = _about("The largest wheel allowed.")
    whl_size_limit_enable: Switch = _about("Check the wheel's size.")
    whl_stamp_version: Text = _about(
        "Built-in recipe: the version to stamp as `--embed_label`. A nightly adds `.devDATE`."
    )
    whl_test_command: Text = _about("Tests the installed wheel. `{project}` is the checkout.")
    whl_test_extras: Words = _about("The wheel's extras to install for the test command.")
    whl_test_requires: Words = _about("More requirements to install for the test command.")

    @property
    def in_container(self) -> bool:
        return self.docker_enable and self.github_actions != "true"

    @property
    def uploads_to_second_index(self) -> bool:
        """Whether to upload to the second index. By default it follows the first, as upstream."""
        if self.artifact_final_gar_enable is not None:
            return self.artifact_final_gar_enable
        return self.artifact_final_pypi_enable and bool(self.artifact_final_gar_args)


def variable_of(field: str) -> str:
    return PREFIX + field.upper()


def parse_settings(
    variables: Mapping[str, str], sources: Mapping[str, str], whole: Sequence[str] = ()
) -> Settings:
    """Parse the variables. On an error, name each wrong one and the file that set it."""
    given = {
        f: variables[variable_of(f)] for f in Settings.model_fields if variable_of(f) in variables
    }
    try:
        return Settings.model_validate(given, context=whole)
    except ValidationError as invalid:
        causes, fixes = [], []
        for error in invalid.errors():
            name = variable_of(str(error["loc"][0]))
            value = mask_variable(name, variables[name])
            causes.append(f"{name}={value} is not valid (set by {sources.get(name, 'tfci')}).")
            fixes.append(f"For {name}, {error['msg'].removeprefix('Value error, ')}.")
        raise SettingsError("\n".join(causes), "\n".join(fixes)) from None
