"""Parse YAML within the limits, which are judged before any alias is expanded."""

import io
import warnings
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.scanner import Scanner

from n3check.core import limits
from n3check.core.errors import BadInput


class _Extent(NamedTuple):
    """Of a node with its aliases written out."""

    characters: int
    levels: int


class _BoundedScanner(Scanner):
    """It reads far ahead of the composer, in a time that grows as the square of the nesting."""

    def fetch_flow_collection_start(self, *arguments: Any, **options: Any) -> None:
        limits.NESTING.require(self.flow_level, f"line {self.reader.line + 1}")
        super().fetch_flow_collection_start(*arguments, **options)


class _BoundedComposer(Composer):
    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._extents: dict[int, _Extent] = {}  # of finished nodes, by identity
        self._level = self._aliased = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        line = f"line {event.start_mark.line + 1}"
        limits.NESTING.require(self._level, line)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        if not isinstance(event, AliasEvent):
            self._extents[id(node)] = self._extent(node, line)
            return node
        alias = f"the alias *{event.anchor} in {line}"
        if id(node) not in self._extents:
            raise limits.NESTING.passed(f"a section contains itself, so {alias}")
        characters, levels = self._extents[id(node)]
        self._aliased = limits.ALIASES.require(self._aliased + characters, alias)
        limits.NESTING.require(self._level + levels, alias)
        return node

    def _extent(self, node: Node, line: str) -> _Extent:
        if isinstance(node, ScalarNode):
            if str(node.tag).endswith(":int"):
                limits.DIGITS.require(len(node.value), line)
            return _Extent(1 + len(node.value), 0)
        parts = node.value
        if isinstance(node, MappingNode):
            parts = [part for pair in parts for part in pair]
        inner = [self._extents[id(part)] for part in parts]
        return _Extent(
            1 + sum(part.characters for part in inner),
            max((1 + part.levels for part in inner), default=0),
        )


def parse_yaml(text: str) -> Any:
    limits.RUNCARD_SIZE.require(len(text))
    yaml = YAML(typ="safe", pure=True)  # YAML 1.2: 1e-3 is a number
    yaml.Scanner, yaml.Composer = _BoundedScanner, _BoundedComposer
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return yaml.load(text)
    except BadInput:
        raise
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = f" at line {mark.line + 1}" if mark else ""
        began = error.context_mark
        context = f" ({error.context}, line {began.line + 1})" if began and error.context else ""
        if "\N{NO-BREAK SPACE}" in text:
            context += "; the file has no-break spaces, which YAML does not take for spaces"
        raise BadInput(f"not valid YAML{line}: {str(error.problem)[:200]}{context}") from None
    # The last four come from a value that does not fit its tag, or from an unknown version.
    except (
        YAMLError, ValueError, TypeError,
        LookupError, AttributeError, ArithmeticError, AssertionError,
    ) as error:  # fmt: skip
        problem = str(error).partition("\n")[0][:200] or "a value does not fit its tag"
        raise BadInput(f"not valid YAML: {problem}") from None


def as_yaml(content: dict[str, Any]) -> str:
    """With the keys in their order."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 100
    yaml.dump(content, text)
    return text.getvalue()
