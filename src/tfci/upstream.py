"""What tfci assumes of TensorFlow's layout. Recheck this file when upstream changes."""

from pathlib import Path

SCRIPTS = Path("ci", "official")
ENVS = SCRIPTS / "envs"
DEFAULT_ENV = "ci_default"
UTILITIES = SCRIPTS / "utilities"
SETUP = UTILITIES / "setup.sh"
VERIFY = UTILITIES / "rename_and_verify_wheels.sh"
WINDOWS_HELPERS = UTILITIES / "windows.sh"
GET_VERSIONS = UTILITIES / "get_versions.sh"
REQUIREMENTS_UPDATER = SCRIPTS / "requirements_updater"

WHEEL_TEST_FOLDER = "dist"
"""wheel.sh copies the unrepaired wheel here, where the wheel tests read it."""
LOCAL_RC_FILES = (".tf_configure.bazelrc", ".bazelrc.user")
"""Imported by TensorFlow's .bazelrc, and ignored by git."""
INSTALLER_VARIABLES = ("collaborator_build", "project_name")
SETUP_PY = "tensorflow/tools/pip_package/setup.py"
SETUP_PY_TARGET = "//tensorflow/tools/pip_package:setup_py_binary"

UPDATE_VERSION = "tensorflow/tools/ci_build/update_version.py"
VERSION_NUMBER_FILE = "tensorflow/tf_version.bzl"
VERSION_FILES = (
    ".bazelrc",
    "tensorflow/core/public/release_version.h",
    "tensorflow/core/public/version.h",
    "tensorflow/tensorflow.bzl",
    VERSION_NUMBER_FILE,
    SETUP_PY,
    f"{SETUP_PY}.tpl",
)
"""The files that UPDATE_VERSION has edited in one release or another."""
