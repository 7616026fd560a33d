"""The rules by which stores share a Kafka cluster. Every command that writes to it applies them."""

from collections.abc import Collection, Iterable

from renown_models.errors import RenownError
from renown_streams.events.topic_names import CONTROL_SUFFIX
from renown_streams.ingest.id_paths import SUBJECT_REMEDY, IdPaths
from renown_streams.updater.deployments import Deployment, Identity

# A record of these topics means the same to every store.
_SHARED_ROLES = ("input", "dead-letter")


class IdentityConflictError(RenownError):
    """A command's settings would disturb a store's updaters or consumers."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}: {remedy}")
        self.problem = problem
        self.remedy = remedy


def validate_output_topic(
    deployments: Iterable[Deployment], topic: str, role: str, changes_topic: str | None = None
) -> None:
    """Raise unless the deployment of `changes_topic` may write to `topic` in `role`.

    A topic has one role in all `deployments`, and only some roles can be shared.
    """
    option = "--topic" if role == "input" else f"--{role}-topic"
    remedy = f"give another {option}"
    if topic.endswith(CONTROL_SUFFIX):
        raise IdentityConflictError(f"{topic} has the name of a control topic", remedy)
    for deployment in deployments:
        other_role = deployment.get_topic_roles().get(topic)
        is_shareable = role in _SHARED_ROLES or deployment.changes_topic == changes_topic
        if other_role and not (other_role == role and is_shareable):
            raise IdentityConflictError(
                f"{topic} is the {other_role} topic of {deployment}", remedy
            )


def validate_group(deployments: Iterable[Deployment], group: str) -> None:
    """Raise if one of `deployments` uses the consumer `group`."""
    for deployment in deployments:
        if any(identity.group == group for identity in deployment.identities):
            raise IdentityConflictError(
                f"the consumer group {group!r} belongs to {deployment}, and each store would get "
                "only part of the events",
                "give this store another --group",
            )


def validate_scored_party(
    deployments: Iterable[Deployment],
    paths_by_topic: dict[str, IdPaths],
    subject: str,
    *,
    requires_equal_paths: bool = False,
) -> None:
    """Raise if `paths_by_topic` swap those of one of `deployments` on a topic, for `subject`.

    With `requires_equal_paths`, also raise for any other path of `worker_id`.
    """
    for deployment, identity in find_readers(deployments, paths_by_topic):
        for topic in sorted(paths_by_topic.keys() & identity.topics):
            paths, other_paths = paths_by_topic[topic], identity.paths_by_topic[topic]
            is_different = bool(paths.worker) and other_paths.worker not in ("", paths.worker)
            if identity.subject == subject and (
                paths.is_swap_of(other_paths) or (requires_equal_paths and is_different)
            ):
                raise IdentityConflictError(
                    f"worker_id is read from {paths.worker!r}, but {deployment} reads it from "
                    f"{other_paths.worker!r} on the same topic, and both have the subject "
                    f"{subject!r}, so an erasure in one would reach the other",
                    SUBJECT_REMEDY,
                )


def find_readers(
    deployments: Iterable[Deployment], topics: Collection[str]
) -> list[tuple[Deployment, Identity]]:
    """Return each identity of `deployments` that reads one of `topics`, with its deployment."""
    return [
        (deployment, identity)
        for deployment in deployments
        for identity in deployment.identities
        if not set(identity.topics).isdisjoint(topics)
    ]
