"""Find the names and values in a printed line: `loss: 0.3`, `loss=0.3` or `loss 0.3`.

A log has many lines but few shapes. So a line is split into its numbers and the text between them,
its *shape*, and the names are worked out once for each shape.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from n3check.formats.logs import names
from n3check.formats.logs.clocks import without_clocks

Shape = tuple[str, ...]  # one more piece of text than the line has numbers
#: A bare counter has no name, as in `[3/10]`. A number that is only text has none either.
Role = Literal["value", "counter", "bare counter", "text"]

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\a]*\a")
_GLUED = re.compile(r"\b(epoch|step|iter|fold|rank|replica) ?#?(?=\d)", re.IGNORECASE)
_NUMBER = re.compile(
    r"(?=[-+.\dni])(?<![\w@.#])(?<!\w-)(?<![^\W\d]/)("
    r"(?>[-+]?(?:\d{1,3}(?:,\d{3}){1,6}(?![\d.])|\d+\.\d+|\d+|\.\d+)(?:e[-+]?\d+)?)(?!\w|\.\d|-\w)"
    r"|(?<!\bof )(?<!\ba )(?<!\bor )(?<!\bno )(?<!\band )[-+]?(?:nan|inf|infinity)\b"
    r")",
    re.IGNORECASE,
)
#: Between a name and its value: separators, and what Python prints around a tensor.
_LINK = re.compile(r"(?:[\s:=|'\"\[(-]|\b(?:is|of|was|tensor|array|np\.\w+|tf\.tensor)\b)+$")
_BREAK = re.compile(r"[,;|:=\t\[\]{}'\"<>*]|\. | - |  |\((?![^()]*\))|^[^(]*\)")
_NOISE = re.compile(r"^(?:[^\w#]|(?:info|debug|warning|and|with)\b)+")
_PROSE = re.compile(r"(?:^|_)(?:from|to|at|by|in|for|than|after|(?:improv|decreas|increas)ed)$")
_COUNTER = re.compile(
    r"(?:^|_)(?:(?P<epoch>epoch)|step|iter|iteration|(?P<weak>batch|update|episode))$"
)
_NO_COUNTER = re.compile(r"(?:^|_)(?:per|best|max|start|last|total|every|n|num|warmup)_[a-z]+$")
_LONGEST_NAME = 200
_NAME_AFTER = re.compile(r" ([a-z][a-z ]*?) ?(?:[,;|]|$)")


class Field(NamedTuple):
    """What one number of a shape is."""

    name: str = ""
    role: Role = "text"


def plain(line: str) -> str:
    """As a terminal would show it: without colours, and without what backspaces erased."""
    text = line.rstrip("\r\n\b")
    if not text.isprintable():
        text = _COLOUR.sub("", text.rpartition("\b")[2]).replace("\N{NO-BREAK SPACE}", " ")
    return text


def split(text: str) -> tuple[Shape, list[str]]:
    for clue, (phrase, meaning) in names.PHRASES.items():
        text = re.sub(phrase, meaning, text) if clue in text else text
    pieces = _NUMBER.split(_GLUED.sub(r"\1 ", without_clocks(text)))
    return tuple(pieces[::2]), pieces[1::2]


def cells_of(text: str) -> dict[str, str]:
    """The named numbers of one line, as they are written."""
    shape, numbers = split(text)
    found = of_shape(shape, [number.isdigit() for number in numbers])
    return {field.name: n for field, n in zip(found, numbers, strict=True) if field.name}


def of_shape(shape: Shape, whole: Sequence[bool], step: str | None = None) -> list[Field]:
    """`whole`: which numbers are whole in all lines of this shape. `step`: the user's counter."""
    shape = tuple(map(str.casefold, shape))
    found: list[Field] = []
    counters: dict[int, int] = {}  # by position, how little each is preferred as the step
    phase = latest_phase = last = ""
    for index, gap in enumerate(shape[:-1]):
        before, name = _name(gap)
        phase = names.phase(before) or phase
        if gap.strip() == "/" and whole[index]:  # the total in `3/10`
            found.append(Field())
        elif name and name == step:
            found.append(Field(name, "counter"))
        elif kind := _counter(name, whole[index]):
            phase = names.phase(name) or phase
            counters |= {index: kind == "weak"} if kind != "epoch" else {}
            found.append(Field("epoch" if kind == "epoch" else "step", "counter"))
        elif whole[index] and _is_bare_counter(name, found, gap, shape[index + 1]):
            phase, counters[index] = names.phase(name) or phase, 2
            found.append(Field("step", "bare counter"))
        else:
            if not name and (after := _NAME_AFTER.match(shape[index + 1])):
                name = names.canonical(after[1])
            if _PROSE.search(name) or shape[index + 1].lstrip(" -").startswith(">"):
                name = last = ""
            elif name:
                latest_phase = names.phase(name) or latest_phase
                if names.phase(name) and f"{name.partition('_')[0]} " in gap:  # as in `val loss`
                    phase = latest_phase if names.is_result(name) else phase
                last = name = _qualified(name, phase, latest_phase, found)
            elif last and not before.strip(" ,%()[]/±+-"):  # as a mean in brackets, or a list
                name = _unused(last, found)
            found.append(Field(name, "value" if name else "text"))
        last = last if found[-1].role in ("value", "text") else ""
    return _with_one_step(found, counters)


def _name(gap: str) -> tuple[str, str]:
    """The text before a number: what is not its name, and its name."""
    text = _LINK.sub("", gap[-_LONGEST_NAME:].replace("'s ", " "))
    start = max((found.end() for found in _BREAK.finditer(text)), default=0)
    if text.endswith("."):  # an abbreviation
        start = max((found.end() for found in _BREAK.finditer(text[:-1])), default=0)
    name = names.canonical(_NOISE.sub("", text[start:]))
    return text[:start] if name else text, names.SPELLINGS.get(name, name)


def _counter(name: str, whole: bool) -> str | None:
    words = names.words(re.sub(r"\(.*\)", "", name))
    found = None if _NO_COUNTER.search(words) else _COUNTER.search(words)
    if name == "epochs" or (found and found["epoch"]):
        return "epoch"
    if whole and (found or name in names.STEPS):
        return "weak" if found and found["weak"] else "step"
    return None


def _is_bare_counter(name: str, earlier: Sequence[Field], before: str, following: str) -> bool:
    """Such as the numbers in `Epoch: [3][120/500]`, `[3, 120] loss` or `Train: 3 [120/500]`."""
    if name and not (names.phase(name) and "_" not in names.words(name)):
        return False
    first = all(field.role != "value" or field.name in names.RUNS for field in earlier)
    in_brackets = before.rstrip().endswith("[") and following.strip() == "/"
    return in_brackets or (first and not following.startswith("%"))


def _qualified(name: str, phase: str, latest_phase: str, earlier: Sequence[Field]) -> str:
    """A line's own phase tells its `loss` from that of training."""
    if run := next((run for run in names.RUNS if f"_{name}".endswith(f"_{run}")), None):
        return _unused(run, earlier)
    if phase not in ("", "train") and not (names.phase(name) or names.is_setting(name)):
        name = f"{phase}/{name}"
    if Field(name, "value") in earlier and latest_phase and not names.phase(name):
        name = f"{latest_phase}_{name}"
    return _unused(name, earlier)


def _unused(name: str, earlier: Sequence[Field]) -> str:
    count = sum(field.name == name or field.name.startswith(f"{name}/") for field in earlier)
    return f"{name}/{count}" if count else name


def _with_one_step(found: list[Field], counters: dict[int, int]) -> list[Field]:
    """Of several counters, a named one is the step. Two bare ones are the epoch and the step."""
    epochs = [index for index, field in enumerate(found) if field == Field("epoch", "counter")]
    bare = [i for i, rank in counters.items() if rank == 2 and i > min(epochs, default=-1)]
    named = sorted(
        (index for index, rank in counters.items() if rank < 2), key=counters.__getitem__
    )
    if not epochs and not named and len(bare) > 1:
        epochs = [bare.pop(0)]
    chosen = {
        i: name for name, own in (("epoch", epochs), ("step", named or bare)) for i in own[:1]
    }
    for index in {*counters, *epochs}:
        found[index] = Field(chosen[index], found[index].role) if index in chosen else Field()
    return found
