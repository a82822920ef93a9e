import random

from tfci.release.contents import Dist
from tfci.release.gate.dependencies import declared
from tfci.release.index.uploading import waves
from tfci.release.targets import dist_named

SPELLINGS = [
    ["ml_dtypes<1,>=0.5", "ML-dtypes (>=0.5, <1)", "ml.dtypes >=0.5,<1"],
    ["cuda[a,b]; extra == 'and-cuda'", 'cuda[b, A] ; extra == "and_cuda"'],
    ["six"],
]


def test_spelling_and_order_make_no_difference_but_content_does():
    rng = random.Random(6)
    model = declared({"requires_dist": [forms[0] for forms in SPELLINGS]})
    for _ in range(100):
        lines = [rng.choice(forms) for forms in rng.sample(SPELLINGS, 3)]
        assert declared({"requires_dist": lines}) == model
        assert declared({"requires_dist": lines[1:]}) != model
        assert declared({"requires_dist": lines, "requires_python": ">=3.9"}) != model


def order(**requirements):
    wheels = [
        Dist(dist_named(f"{project}-1.0-py3-none-any.whl"), None, {"requires_dist": lines})
        for project, lines in requirements.items()
    ]
    return [[wheel.name.project for wheel in wave] for wave in waves(wheels)]


def test_wheels_follow_the_staged_projects_that_they_require():
    assert order(a=["B", "numpy"], b=["c"], c=["c", "a; extra == 'all'"]) == [["c"], ["b"], ["a"]]


def test_platform_wheels_that_name_each_other_precede_their_installer():
    both = ["win; os_name == 'nt'", "arm; os_name != 'nt'"]
    assert order(installer=both, win=both, arm=both) == [["win", "arm"], ["installer"]]
