"""Decide which file of one run goes with which of another: by exact name, before any guess."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from n3check.core.account import Entry, assumed, left_out, unexplained
from n3check.core.words import listed
from n3check.formats.logs.reader import without_times


class FilePair(NamedTuple):
    subject: Path
    reference: Path
    guessed: bool = False  # other files of like names could be the right partner

    @property
    def label(self) -> str:
        same = self.subject == self.reference or self.guessed
        return self.reference.as_posix() if same else without_times(self.reference)

    @property
    def assumptions(self) -> list[Entry]:
        what = f"that {self.subject} goes with {self.reference}"
        return [assumed(what, "they are paired by the order of their writing")] * self.guessed


def pair_files(
    subject: Collection[Path], reference: Collection[Path], *, restarted: bool
) -> tuple[list[FilePair], list[Entry]]:
    """Both are in the order of their writing. Also returns the account of those left over."""
    alike: dict[str, list[Path]] = defaultdict(list)
    for name in subject:
        if name not in reference:
            alike[without_times(name)].append(name)
    choices = {key: len(own) for key, own in alike.items()}
    pairs, alone = [], []
    for name in reversed(list(reference)):  # from the last, which a restart has written too
        if name in subject:
            pairs.append(FilePair(name, name))
        elif alike[key := without_times(name)]:
            pairs.append(FilePair(alike[key].pop(), name, guessed=choices[key] > 1))
        else:
            alone.append(name)
    extra = [name for own in alike.values() for name in own]
    return pairs[::-1], list(unpaired(extra, alone[::-1], restarted=restarted))


def unpaired(
    subject: Collection[Path | str], reference: Collection[Path | str], *, restarted: bool
) -> Iterator[Entry]:
    if restarted and subject:
        yield left_out(listed(subject), "a killed run leaves files behind")
    if alone := [*reference, *(() if restarted else subject)]:
        yield unexplained(listed(alone), "only one run wrote it")
