"""The one view model behind the HTML page and the Markdown. Every string in it is plain text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

Tone = Literal["good", "bad", "notable", "neutral"]


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Strong:
    text: str


@dataclass(frozen=True)
class Number:
    """Never broken across lines."""

    text: str


@dataclass(frozen=True)
class Link:
    text: str
    url: str


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone


@dataclass(frozen=True)
class Line:
    """In a table's cell, text on a line of its own."""

    content: "Text"


@dataclass(frozen=True)
class Note:
    """As `Line`, in small print."""

    content: "Text"


Text: TypeAlias = str | Code | Strong | Number | Link | Badge | Line | Note | Sequence["Text"]


@dataclass(frozen=True)
class Paragraph:
    text: Text
    small: bool = False


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Text]


@dataclass(frozen=True)
class Commands:
    lines: Sequence[str]


@dataclass(frozen=True)
class Row:
    cells: Sequence[Text]
    ours: bool = False
    """Marks our row among published ones."""


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Row]
    caption: Text = ""
    wordy: bool = False
    """Its cells hold sentences: it fills the width, and on a phone each cell gets a line."""
    widths: Sequence[int] = ()
    """Of a wordy table's columns, in percent."""


@dataclass(frozen=True)
class Picture:
    name: str
    """Of its file, without a suffix. Made by us, never from a user's text."""
    description: str
    svg: str


@dataclass(frozen=True)
class Figure:
    pictures: Sequence[Picture]
    caption: Text


@dataclass(frozen=True)
class Panel:
    title: str
    tone: Tone
    items: Sequence[Text]


@dataclass(frozen=True)
class Panels:
    panels: Sequence[Panel]


@dataclass(frozen=True)
class Fold:
    """Out of the way until it is opened."""

    title: str
    blocks: Sequence["Block"]


Block: TypeAlias = Paragraph | Heading | Bullets | Commands | Table | Figure | Panels | Fold


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    title: str
    lead: Text
    sections: Sequence[Section]

    @property
    def pictures(self) -> list[Picture]:
        return list(_pictures(block for section in self.sections for block in section.blocks))


def joined(parts: Iterable[Text], separator: str = ", ", last: str | None = " and ") -> list[Text]:
    """`last`, if given, comes before the final part in place of `separator`."""
    items = list(parts)
    text: list[Text] = []
    for index, item in enumerate(items):
        if index:
            text.append(last if last and index == len(items) - 1 else separator)
        text.append(item)
    return text


def _pictures(blocks: Iterable[Block]) -> Iterator[Picture]:
    for block in blocks:
        if isinstance(block, Figure):
            yield from block.pictures
        elif isinstance(block, Fold):
            yield from _pictures(block.blocks)
