from tfci.bazel.flags import CommandLine
from tfci.bazel.rerun import own_flags


def test_every_flag_is_kept_and_every_target_dropped(tmp_path):
    flags = ["-c", "dbg", "--copt", "-O0", "--define", "x=1", "--config=asan", "--keep_going"]
    step = CommandLine.parse(
        ("bazel", "test", "--common", *flags, "//a:t", "b/...", "--", "-//a:u")
    )
    assert own_flags(step, ("--common",), tmp_path) == [
        "--compilation_mode=dbg",
        "--copt=-O0",
        "--define=x=1",
        "--config=asan",
        "--keep_going",
    ]
