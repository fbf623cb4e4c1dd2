"""A package's releases between two ends. Either end may be the newer."""

from n3check.core.errors import BadInput
from n3check.launch.source import Source
from n3check.workflows.history.environments import Environments, package_name, release
from n3check.workflows.history.trials import Status, Version


class Releases:
    kind = "release"

    def __init__(self, environments: Environments, package: str, good: str, bad: str) -> None:
        self._environments, self._package = environments, package_name(package)
        ends = release(good), release(bad)
        known = {release(number): number for number in environments.releases(self._package)}
        for end in ends:
            if end not in known:
                recent = ", ".join(list(known.values())[-8:])
                raise BadInput(f"pip offers no {self._package} {end}; its latest are {recent}")
        self.good, self.bad = (known[end] for end in ends)
        between = [number for own, number in known.items() if min(ends) <= own <= max(ends)]
        self._line = between if ends[0] < ends[1] else between[::-1]
        self._suspects = self._line[1:]
        self._skipped: set[str] = set()

    def title(self, name: str) -> str:
        return f"{self._package} {name}"

    def version(self, name: str) -> Version:
        pins = {self._package: name}
        python = self._environments.with_releases(pins)
        return Version(name, self.title(name), Source(python=python), pins)

    def suspects(self) -> list[str]:
        return self._suspects

    def doubtful_parents(self, name: str) -> list[str]:
        """Releases lie on one line, so the one before the last suspect has passed."""
        return []

    def before(self, name: str) -> str:
        return self._line[self._line.index(name) - 1]

    def next(self) -> str | None:
        untried = [name for name in self._suspects[:-1] if name not in self._skipped]
        return untried[(len(untried) - 1) // 2] if untried else None

    def mark(self, name: str, status: Status) -> None:
        after = self._suspects.index(name) + 1
        if status == "skip":
            self._skipped.add(name)
        else:
            self._suspects = self._suspects[after:] if status == "good" else self._suspects[:after]
