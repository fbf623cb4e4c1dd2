"""The names on the wire of the probe's own records."""

from __future__ import annotations

from collections.abc import Mapping

from .wire import Vocabulary


def places(package: str, modules: Mapping[str, str]) -> dict[str, str]:
    """`modules` lists each one's names. `Old=New` is a class that is called otherwise here."""
    entries = ((module, *n.partition("=")) for module, own in modules.items() for n in own.split())
    return {name: f"{package}.{module}:{here or name}" for module, name, _, here in entries}


RECORDS = Vocabulary(
    places(
        __package__,
        {
            "plan": "Plan Poison Twin",
            "record": "Record Moment Fingerprint Call Stopper",
            "segment": "Segment Kill",
            "trace": "Trace ReplicaTrace Layout Losses Outcome Step Start Invariant",
            "training": "StoppingRule Training",
        },
    )
)
