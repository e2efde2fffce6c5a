"""What both clients know of a session and a snapshot, without input or output."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self

from ._http import parse


@dataclass(frozen=True)
class Snapshot:
    """A stored copy of a session's files. `session` is that session's id, and `size` is in bytes."""

    id: str
    session: str
    role: str
    image: str
    created_at: datetime
    size: int

    @classmethod
    def from_json(cls, raw: Mapping[str, Any]) -> Self:
        created_at = datetime.fromisoformat(raw["created_at"])
        return cls(raw["id"], raw["session"], raw["role"], raw["image"], created_at, raw["bytes"])


def snapshots_of(reply: bytes) -> list[Snapshot]:
    return sorted(map(Snapshot.from_json, parse(reply)["snapshots"]), key=lambda snapshot: snapshot.created_at)


def id_of(snapshot: Snapshot | str) -> str:
    return snapshot.id if isinstance(snapshot, Snapshot) else snapshot


class SessionState:
    def __init__(self, description: dict[str, Any]) -> None:
        self.id: str = description["id"]
        self.created: bool = description.get("created", False)
        """Whether the call that returned this object made the session, rather than finding it."""
        self.description = description

    @property
    def state(self) -> Literal["running", "paused"]:
        """As of `description`, which `refresh`, `pause`, `resume` and `expire` bring up to date."""
        return "paused" if self.description["state"] == "paused" else "running"

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.description["labels"])

    @property
    def expires_at(self) -> datetime:
        """When it is deleted, as of `description`."""
        return datetime.fromisoformat(self.description["expires_at"])
