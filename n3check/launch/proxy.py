"""A stand-in for a fit in a worker, with the type of the interface that it offers."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, cast

from n3check.core.fit import Interface

#: Sends a call and goes on. It returns what waits for the answer, unless another call follows.
Channel = Callable[[str, tuple[Any, ...]], Callable[[], Any]]


def stand_in(interface: type[Interface], connect: Callable[[], Channel]) -> Interface:
    """It has the methods that the interface declares. `connect` is called at its first use."""
    return cast(Interface, _StandIn(interface, cache(connect)))


class _StandIn:
    def __init__(self, interface: type, connect: Callable[[], Channel]) -> None:
        self._interface, self._connect = interface, connect

    def __getattr__(self, name: str) -> "_Method":
        return _Method(self._connect, getattr(self._interface, name).__name__)


class _Method(NamedTuple):
    connect: Callable[[], Channel]
    name: str

    def __call__(self, *arguments: Any) -> Any:
        return self.ahead(*arguments)()

    def ahead(self, *arguments: Any) -> Callable[[], Any]:
        ask = self.connect()
        return ask(self.name, arguments)
