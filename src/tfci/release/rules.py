"""The release gate's rules. Those that prevent deleted or mixed releases cannot be waived."""

from dataclasses import replace

from tfci.findings import Finding, Rule

DESTINATION = Rule(
    "destination",
    "Staging and each enabled destination are well-formed, and apart from one another.",
    "Correct the TFCI_ARTIFACT_* setting; `tfci env` shows which file set it.",
    waivable=False,
)
UNSAFE_DELETE = Rule(
    "unsafe-delete",
    "No delete from the latest folder could reach a release or staging.",
    "Point TFCI_ARTIFACT_LATEST_GCS_URI at a folder that holds nothing but the mirror.",
    waivable=False,
)
CREDENTIALS = Rule(
    "credentials",
    "Google accepts the key file, or else the default credentials.",
    "Give a service account's JSON key in TFCI_ARTIFACT_FINAL_GCS_SA_PATH (for upload) or "
    "GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`.",
    waivable=False,
)
PERMISSION = Rule(
    "bucket-permission",
    "The identity may create, and where needed delete, objects in the final buckets.",
    "Grant it Storage Object User. Waive this if its grant covers only some folders.",
)
INDEX_SETTINGS = Rule(
    "index-settings",
    "twine's arguments, variables and `.pypirc` name an index.",
    "Correct twine's arguments in TFCI_ARTIFACT_FINAL_*_ARGS, or the file that they name.",
    waivable=False,
)
INDEX_LOGIN = Rule(
    "index-login",
    "Each index has a password, a keyring entry or trusted publishing.",
    "Set TWINE_USERNAME and TWINE_PASSWORD (to anything, for an open index), or put them in the "
    ".pypirc. For trusted publishing on GitHub, give the job `id-token: write`. Artifact Registry "
    "takes Google's default credentials.",
)
UNREADABLE = Rule(
    "unreadable",
    "Staging, its receipts, every destination and every install index can be read.",
    "Check the address, the network and the right to read. If an index's simple API is "
    "elsewhere, set TFCI_ARTIFACT_FINAL_PYPI_SIMPLE_URL or TFCI_ARTIFACT_FINAL_GAR_SIMPLE_URL.",
    waivable=False,
)
EMPTY = Rule(
    "staging-empty",
    "The release has at least one wheel or source distribution.",
    "Name the files, or set TFCI_ARTIFACT_STAGING_GCS_URI to the folder that the builds used.",
    waivable=False,
)
STAGED_NAME = Rule(
    "staged-name",
    "Each name is printable and not one of tfci's own, and each `.whl` is named as a wheel.",
    "Rename the file, or leave it out. `tfci release unstage NAME` removes a staged one.",
    waivable=False,
)
UNKNOWN_FILE = Rule(
    "unknown-file",
    "Each file is of a known kind, or matches `TFCI_RELEASE_EXTRA_FILES`.",
    "Leave it out, or remove it with `tfci release unstage NAME`. To publish it, add its name or "
    "a pattern to TFCI_RELEASE_EXTRA_FILES.",
    waivable=False,
)
NESTED_WHEEL = Rule(
    "nested-wheel",
    "No extra file is a wheel in a subfolder, which is copied but not checked or uploaded.",
    "To release it as a wheel, stage it with `tfci stage`.",
    severity="warning",
)
SDIST = Rule(
    "sdist-layout",
    "A source distribution is one folder, with its `PKG-INFO` and licence files.",
    "Build it again. If it is no source distribution, add it to TFCI_RELEASE_EXTRA_FILES.",
)
ONE_VERSION = Rule(
    "one-version",
    "Each project has one version. With a bucket, all have the same.",
    "Leave out the other version. `tfci release unstage '*-VERSION-*'` removes staged files.",
    waivable=False,
)
SUPERSEDED = Rule(
    "superseded-version",
    "No older version lies beside the release. One that is already published is left out.",
    "Nothing is needed. `tfci release unstage '*-VERSION-*'` removes its staged files.",
    severity="warning",
)
CHECKOUT_VERSION = Rule(
    "checkout-version",
    "The version is the one in the checkout's `tf_version.bzl` or `pyproject.toml`.",
    "Check that these are the files that you mean to release, and that this is their checkout.",
    severity="warning",
)
ARCHIVE_VERSION = Rule(
    "archive-version",
    "A C archive whose library is named with an X.Y.Z has the release's.",
    "Build the archive from the release's commit, or waive this if it has its own version.",
)
WITHDRAWN = Rule(
    "withdrawn",
    "The version is not withdrawn in the bucket, or yanked on an index.",
    "Release a new version.",
    waivable=False,
)
FAILED_CHECK = Rule(
    "failed-check",
    "No file has failed a check.",
    "Fix the failure, then build and stage the file again.",
)
UNFINISHED_CHECK = Rule(
    "unfinished-check",
    "Each file's job has finished its checks.",
    "Wait for the job, or run it again if it was stopped.",
)
DIRTY_TREE = Rule(
    "dirty-tree",
    "No file was built with uncommitted changes, a job's own edits aside.",
    "Commit or drop the changes, then build and stage the file again.",
)
UNTRACKED = Rule(
    "untracked-files",
    "No file was built in a checkout with untracked files.",
    "If the build does not read them, add them to .gitignore.",
    severity="warning",
)
ONE_COMMIT = Rule(
    "one-commit",
    "All files of a version, published ones too, come from one commit.",
    "Build the file from the version's commit, or release a new version.",
)
UNPROVEN = Rule(
    "unproven",
    "Each file has a receipt with its commit. `TFCI_RELEASE_REQUIRE_RECEIPTS=1` makes it an error.",
    "Build the file with a tfci job in a git checkout, and stage or upload it from there.",
    severity="warning",
)
UNFINISHED_RELEASE = Rule(
    "unfinished-release",
    "Each file in the version's manifest is in its folder, or staged.",
    "Another upload of this version is running or was stopped: let it end, or run it again. To "
    "drop the file from the manifest, waive this.",
)
BUCKET_CONFLICT = Rule(
    "bucket-conflict",
    "The version's folder has no other bytes under a staged name.",
    "Release a new version, or replace the published file with --overwrite.",
    waivable=False,
)
INDEX_CONFLICT = Rule(
    "index-conflict",
    "No index has other bytes under a staged name.",
    "An index never replaces a file. Release a new version, or leave the file out.",
    waivable=False,
)
INDEX_TAG = Rule(
    "index-tag",
    "PyPI takes each wheel's platform tag.",
    "Repair the wheel to a manylinux tag, or waive this for an index that takes it.",
)
INDEX_NAME = Rule(
    "index-name",
    "Each file and `.dist-info` folder has the normalised name that PyPI requires.",
    "Upgrade the build backend, or waive this for an index that takes the name.",
)
INDEX_METADATA = Rule(
    "index-metadata",
    "PyPI takes the classifiers, licence, summary, description, addresses and entry points.",
    "Correct the project's metadata, or waive this for an index that takes it. If a classifier is "
    "new, upgrade trove-classifiers.",
)
INDEX_VERSION = Rule(
    "index-version",
    "The version has no local part, which PyPI refuses.",
    "Build without the `+...` suffix, or waive this for an index that takes it.",
)
INDEX_DIRECT_URL = Rule(
    "index-direct-url",
    "No requirement is a direct URL, which PyPI refuses.",
    "Require a published version, or waive this for an index that takes it.",
)
INDEX_CLOSED = Rule(
    "index-closed",
    "The project is not archived or quarantined.",
    "Have the project's owner or the index's administrators reopen it.",
)
INDEX_WINDOW = Rule(
    "index-window",
    "The version's first file on the index is under 14 days old, as PyPI requires.",
    "Release a new version, or waive this for an index with no such window.",
)
FILE_LIMIT = Rule(
    "index-file-limit",
    "Each file is within `TFCI_ARTIFACT_FINAL_PYPI_FILE_LIMIT`, where that is set.",
    "Shrink the wheel (`tfci size` shows what is large), or ask the index for a higher limit.",
)
QUOTA = Rule(
    "index-quota",
    "Each project stays within `TFCI_ARTIFACT_FINAL_PYPI_PROJECT_LIMIT`, where that is set.",
    "Delete old releases from the index, or ask it for a higher quota.",
)
ATTESTATION = Rule(
    "index-attestation",
    "With `--attestations`, each new file has one, and PyPI is reached by trusted publishing.",
    "Give FILE.publish.attestation with each file, or drop twine's --attestations.",
    waivable=False,
)
SAME_DEPENDENCIES = Rule(
    "same-dependencies",
    "All wheels of a project, published ones too, declare the same dependencies.",
    "Lock-file tools read one wheel for all. Declare one list, with environment markers.",
)
REQUIREMENTS = Rule(
    "requirements",
    "Each wheel's requirements resolve to wheels, for its own Python and platform.",
    "Publish or stage what is missing, or correct the requirement. If users install it from "
    "another index, add that one to TFCI_RELEASE_INSTALL_INDEXES.",
)
EXTRA = Rule(
    "extra-requirements",
    "Each extra resolves too.",
    "Limit the extra's requirements with markers to the platforms that have them.",
    severity="warning",
)
UNRESOLVED = Rule(
    "requirements-unchecked",
    "There is an index to resolve against, and the resolver knows the wheel's platform.",
    "Install the wheel by hand to check it. With no index, set TFCI_RELEASE_INSTALL_INDEXES.",
    severity="warning",
)
SAME_TAG = Rule(
    "same-tag",
    "No two wheels of a project share a Python, ABI and platform tag.",
    "Release only one of the two, or waive this if a build number tells them apart.",
)
UNREPAIRED = Rule(
    "unrepaired",
    "No `linux_*` wheel is there for a platform that is declared or released as manylinux.",
    "Release the wheel that `tfci verify` or `tfci repair` makes of it, and leave this one out.",
)
DECLARED_CELL = Rule(
    "missing-declared",
    "Each cell of `--matrix` or `TFCI_RELEASE_MATRIX` has wheels of its own, for its platform.",
    "Build and stage the missing cell, or take it out of the matrix. Two cells for one Python and "
    "platform must build wheels of different names.",
)
UNDECLARED_PROJECT = Rule(
    "undeclared-project",
    "If the matrix names its projects, the release has no other.",
    "Add the cell that builds it to the matrix, or leave its wheels out.",
)
PREVIOUS_CELL = Rule(
    "missing-previous",
    "Each project, Python and platform of the previous release has a wheel.",
    "Build and stage the missing wheel. To drop an old Python, raise Requires-Python. Waive any "
    "other drop that is on purpose.",
)
PREVIOUS_FILE = Rule(
    "missing-file",
    "Each source distribution, C archive and extra file of the previous release is there.",
    "Build and stage the missing file, or waive this if it was dropped on purpose.",
)
NOT_COMPARED = Rule(
    "not-compared",
    "The previous release's wheels can be read, for `tfci diff`.",
    "If the cause is the network, run again. Otherwise nothing is needed.",
    severity="warning",
)
DROPPED_PYTHON = Rule(
    "dropped-python",
    "The previous release's oldest Python is still built.",
    "If that is on purpose, say so in the release notes.",
    severity="warning",
)
UNEVEN = Rule(
    "uneven-destinations",
    "Every wheel that this version has published is at every destination, or staged.",
    "Stage the published wheel again, and it will be sent to the other destinations.",
    severity="warning",
)

RULES = {rule.id: rule for rule in list(globals().values()) if isinstance(rule, Rule)}


def with_nightly_fix(finding: Finding) -> Finding:
    """Give a conflict the way out that suits a nightly, whose version is a date."""
    if finding.id not in (BUCKET_CONFLICT.id, INDEX_CONFLICT.id):
        return finding
    return replace(
        finding,
        fix="Another build has published this date's nightly. Build again under a later date: with "
        "the built-in env, export TFCI_RELEASE_NIGHTLY_DATE=YYYYMMDD or wait for a later commit.",
    )
