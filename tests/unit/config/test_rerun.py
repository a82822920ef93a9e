from tfci.bazel.rerun import own_flags
from tfci.plan import Bazel


def test_every_flag_is_kept_and_every_target_dropped(tmp_path):
    flags = ["-c", "dbg", "--copt", "-O0", "--define", "x=1", "--config=asan", "--keep_going"]
    step = Bazel(argv=("bazel", "test", "--common", *flags, "//a:t", "b/...", "--", "-//a:u"))
    assert own_flags(step, ["--common"], tmp_path) == flags
