"""A runcard key that n3check accepts and does not follow, and what it means for a verdict."""

from typing import Literal, NamedTuple

from n3check.core.account import Entry, assumed, left_out, unexplained

Kind = Literal["unknown", "dropped", "unfollowed", "hyperopt"]

_NOTES: dict[Kind, str] = {
    "unknown": "is not a key that n3check knows, and is ignored",
    "dropped": "is ignored, as in n3fit 4.1.5",
    "unfollowed": "changes the fit in n3fit, and n3check's own fits do not follow it",
    "hyperopt": "is ignored, as in n3fit without --hyperopt; no fold or trial is trained",
}
_HARMLESS: dict[Kind, str] = {
    "unknown": "n3check does not know it, and both sides ignore it alike; if n3fit reads it, the "
    "fit that was checked is not quite the runcard's",
    "dropped": "n3fit 4.1.5 makes no use of it either",
    "hyperopt": "no fold or trial was trained: without --hyperopt n3fit trains the plain fit, on "
    "all datasets, and only that was checked",
}


class IgnoredKey(NamedTuple):
    path: str
    kind: Kind

    @property
    def note(self) -> str:
        return f"{self.path} {_NOTES[self.kind]}"

    def on_both_sides(self) -> Entry:
        """It cannot part the two sides, but they may both train another fit than was asked for."""
        if self.kind in _HARMLESS:
            return left_out(f"the key {self.path}", _HARMLESS[self.kind])
        return unexplained(
            f"the key {self.path}",
            "it changes the fit in n3fit but not in n3check, so the fit that was checked is not "
            "the runcard's; remove it, or use --subject n3fit",
        )

    def in_the_reference(self) -> Entry:
        """The subject is n3fit, and may follow it."""
        return assumed(
            f"the key {self.path}",
            "n3fit may follow it, and the independent reference does not; remove it, or use "
            "--reference n3fit",
        )
