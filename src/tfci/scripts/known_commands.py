"""What tfci does in place of each script that it stands in for, as the commands that it covers.

Each line is a pattern for one command, with quotes and braces removed, `$()` for a substitution,
and `$local` for a variable that the script sets for its own use. An `exit` inside an `if` is followed
by that test, and a `which` whose output is captured by `in $()`. Recheck when upstream changes.
"""

_STAGING = r"(gsutil( -m)?|gcloud storage)"
_PYTHON = r"(\$local|python3?|python\$TFCI_PYTHON_VERSION)"
_VERSION_UPDATE = r"(tfrun )?python3 tensorflow/tools/ci_build/update_version\.py --nightly"

KNOWN_COMMANDS = {
    "setup.sh": r"""
        cd (\$\(\)(/\.\.)*/?|\$TFCI_GIT_DIR|\$local)
        (export )?(TFCI_GIT_DIR=(\$\(\)|\$PWD)|TFCI_OUTPUT_DIR=\$\(\)|TFCI_DOCKER_ENABLE=0)
        export (collaborator_build=True|project_name=\$TFCI_INSTALLER_WHL_PROJECT_NAME)
        export TFCI_INSTALLER_WHL_PROJECT_NAME=\$TFCI_INSTALLER_WHL_NIGHTLY_PROJECT_NAME
        export -p|grep +TFCI_?|> \$local|\[\[ -s \$local \]\]|(cat|rm|source|eval) \$local
        source (\./)?ci/official/envs/(ci_default|\$local)
        (source )?\./ci/official/utilities/(setup_macos|setup_docker|cleanup_docker|cleanup_summary)\.sh
        \./ci/official/utilities/generate_index_html\.sh \$TFCI_OUTPUT_DIR/index\.html
        mkdir -p \$TFCI_OUTPUT_DIR|exec|> \$\(\)|tee \$TFCI_OUTPUT_DIR/script\.log
        (tfrun|_tfrun_exec|cleanup)\(\)|(_tfrun_exec )?\$@|trap cleanup EXIT
        tfrun bazel --version
    """,
    "setup_docker.sh": r"""
        docker (pull|push) \$TFCI_DOCKER_IMAGE|docker container inspect tf
        DOCKER_BUILDKIT=1 docker build --cache-from (\$TFCI_DOCKER_IMAGE) -t \1 \$TFCI_DOCKER_REBUILD_ARGS
        env|grep \^TFCI_|> \$local
        docker run( \$TFCI_DOCKER_ARGS| --name tf| -itd| --rm| --env-file \$local| -[wv] (:?\$(local|TFCI_GIT_DIR))+)+ \$TFCI_DOCKER_IMAGE bash
        (tfrun|_tfrun_exec)\(\)|docker exec tf \$@
    """,
    "setup_macos.sh": r"""
        alias (realpath=grealpath|stat=gstat)|shopt -s expand_aliases|exit 1 if .*grealpath.*
        (export TEST_TMPDIR=|mkdir -p )\$TFCI_MACOS_\S+|cp -r \$TFCI_MACOS_\S+ \$TFCI_MACOS_\S+
        (sudo wget .*|chmod \+x) /usr/local/bin/bazel.*
        (pyenv|brew|command -v) .*|rm -rf \$PYENV_ROOT|git clone \S+ \$PYENV_ROOT|python --version
        export CLOUDSDK_PYTHON=\$\(\)|gcloud auth activate-service-account \S+|pip install twine\S*
        \[\[ (-n \$GOOGLE_APPLICATION_CREDENTIALS\S*|\$\? -eq 0) \]\]
    """,
    "cleanup_docker.sh": r"docker ps",
    "cleanup_summary.sh": r"""
        resultstore_extract\w*(\(\))?|(awk|grep -q) .*Streaming build results.* \S+/script\.log
        \$local \S+/extract_resultstore_links\.py .*
    """,
    "generate_index_html.sh": r"> \$1",
    "rename_and_verify_wheels.sh": rf"""
        cd \$TFCI_OUTPUT_DIR|ls( -\w+)? \*\.whl|exit 0|exit 2 if .*-size.*
        (mkdir -p|xargs mv -t) \$TFCI_OUTPUT_DIR/extra_wheels|xargs rm
        python3 -m auditwheel repair --plat \$TFCI_WHL_AUDIT_PLAT --wheel-dir \. \*\.whl
        (find|\$TFCI_FIND_BIN) \. -iname \*\.whl -size \+\$TFCI_WHL_SIZE_LIMIT
        {_PYTHON} -m venv \$local
        \$local -m pip install (\*\.whl|\$\(\)\[and-cuda\])( \$TFCI_PYTHON_VERIFY_PIP_INSTALL_ARGS)?
        \$local -m pip (install (numpy==1\.26\.\d|tf-nightly-cpu)|uninstall -y tf_nightly\w*)
        \$local -c\s+(import sys;?\s+)?import tensorflow as tf;?\s.*(tf\.add\(t1,t2\)\.shape\)|tf\.keras\.__name__ else 1\))\s*
        \[\[ -d \$local \]\]|export LD_LIBRARY_PATH=\$local:\$LD_LIBRARY_PATH\S*
    """,
    "any.sh": r"""
        cd \$\(\)(/\.\.)*/?|export TFCI=(\$\(\)|\$TFCI,\$TF_ANY_EXTRA_ENV)|\$TF_ANY_SCRIPT|exit 1 if .*TF_ANY_.*
        source \S*/utilities/setup\.sh|tfrun bazel .*\$TF_ANY_TARGETS
    """,
    "bisect.sh": r"""
        cd \$\(\)(/\.\.)*/?|export TFCI=\$\(\)
        git bisect (start \$TF_BISECT_BAD \$TF_BISECT_GOOD|run \$TF_BISECT_SCRIPT)
    """,
    "installer_wheel.sh": rf"""
        source \S*/utilities/setup\.sh|{_VERSION_UPDATE}
        (bazel run (\S*HERMETIC_PYTHON_VERSION=\S+ )?\S*:setup_py_binary( --)?|python3 \S+/setup\.py)( bdist_wheel --dist-dir \$TFCI_OUTPUT_DIR)?
        ls \$TFCI_OUTPUT_DIR/\S+|pushd \$TFCI_OUTPUT_DIR|popd|rm -rf \$local
        python3 -m wheel (un)?pack \$local|sed -i s/\^Tag:.*/WHEEL
        {_STAGING} cp( -n)? \$TFCI_OUTPUT_DIR/\*\.whl \$TFCI_ARTIFACT_STAGING_GCS_URI
    """,
    "upload.sh": rf"""
        source \S*/utilities/(setup|get_versions)\.sh|{_VERSION_UPDATE}
        export TF_VER_FULL=\$\(\)|tfrun bazel run \S+:calculate_full_version .*
        (mkdir -p|ls) \$local|exit 1 if \[\[ -z .*
        {_STAGING} (rsync|cp)( -[dr]| --recursive| --delete-unmatched\S+)*( \$(local|TFCI_ARTIFACT_\w+_URI)){{2}}
        gcloud auth activate-service-account --key-file=\$TFCI_ARTIFACT_FINAL_GCS_SA_PATH
        pip install( --upgrade| twine| keyring| keyrings\.google-artifactregistry-auth)+
        twine upload \$TFCI_ARTIFACT_FINAL_(PYPI|GAR)_ARGS \$local/\*\.whl
    """,
}

HARMLESS = r"""
    (?!.*\$\w+:[=?])(echo|printf(?! -v)|set|sleep|true|:|break|continue|local|uname|basename|dirname|realpath|mktemp)( .*)?
    which \S+ in \$\(\)
    cat|uniq|sort|wc -l|tr .*|(head|tail) -n ?\+?\d+|awk( -F\S+)? \{print \$\w+\}|sed s[/!].*[/!]g?
"""
"""Commands that only print or compute, in any of the scripts."""
