"""A fork's wheel.sh for the demo, written in bash that cannot be traced."""

from rig.bazel import write

SCRIPT = """\
source "${BASH_SOURCE%/*}/utilities/setup.sh"
for attempt in 1 2; do
  tfrun bazel build $TFCI_BAZEL_COMMON_ARGS //:wheel 2>&1 | tee "$TFCI_OUTPUT_DIR/build.txt" && break
done
echo "built in $(tfrun bazel info $TFCI_BAZEL_COMMON_ARGS workspace)"
tfrun find ./bazel-bin/ -iname '*.whl' -exec cp {} "$TFCI_OUTPUT_DIR" \\;
tfrun bash ./ci/official/utilities/rename_and_verify_wheels.sh
tfrun bazel test $TFCI_BAZEL_COMMON_ARGS //:wheel_test
"""


def add_live_wheel_script(root):
    write(root / "ci/official/wheel.sh", SCRIPT)
