"""How a run of `tfci upload` ended, or would end."""

from dataclasses import dataclass
from typing import Literal

from tfci.release.gate.review import Review
from tfci.release.publishing import Publication
from tfci.release.steps import LatestState

Outcome = Literal["published", "planned", "refused", "failed"]


@dataclass(frozen=True)
class Delivery:
    place: str
    files: int
    """How many of the run's files belong there."""
    already_there: int
    sent: int
    """In a dry run, how many would be."""


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    versions: dict[str, str]
    destinations: list[Delivery]
    latest: LatestState | None
    left_out: list[str]
    """Files that only a bucket takes, where none is enabled."""


def verdict_of(review: Review, publication: Publication | None, outcome: Outcome) -> Verdict:
    versions = {project: str(v) for project, v in sorted(review.selection.versions.items())}
    if not publication:
        return Verdict(outcome, versions, [], None, [])
    planned = outcome == "planned"
    deliveries = [
        Delivery(
            t.place, t.total, t.already_there, t.total - t.already_there if planned else len(t.sent)
        )
        for t in publication.tallies
    ]
    bucket_only = [
        n for n, kind in review.selection.kinds.items() if kind in ("archive", "declared")
    ]
    left_out = bucket_only if deliveries and not review.bucket else []
    return Verdict(
        outcome, versions, deliveries, publication.latest_state(planned=planned), left_out
    )
