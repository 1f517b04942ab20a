"""The layouts that names alone do not explain. A new one is a row of one of these tables."""

from collections.abc import Mapping
from typing import NamedTuple


class Layout(NamedTuple):
    """A corpus that is known by its fields, and the arguments of `read` that it needs."""

    name: str
    fields: tuple[str, ...]
    #: They apply where the caller gives none.
    arguments: Mapping[str, str]
    #: How the name of its file starts, where its fields are not enough.
    file: str = ""


LAYOUTS = [
    Layout(
        "People's Speech",
        ("audio_document_id", "training_data"),
        {"input_column": "training_data.name", "text_column": "label"},
    ),
    Layout("CoVoST", ("sentence", "translation"), {"text_column": "translation"}, file="covost"),
]


class Lines(NamedTuple):
    """A list without a header, which is known by what the cells of its first lines hold.

    A column's name says what that must be; see `formats/no_header.py`.
    """

    header: str
    #: The marks that may lie between its cells. A space stands for any run of blanks.
    separators: str = "\t|;,"
    #: How the name of its file starts, where its cells are not enough.
    file: str = ""


#: The first that fits is taken.
WITHOUT_HEADER = [
    Lines("path", "\t"),
    Lines("length", " "),
    Lines("path length", " |;,"),
    Lines("path length target_len", " ;,"),
    Lines("id length", " ;,"),
    Lines("id length target_len", " ;,"),
    Lines("path text"),
    Lines("path -word text", "|"),  # VITS, with a speaker
    Lines("path -word -word text", "|"),
    Lines("path -class text"),
    Lines("path length text"),
    Lines("path text -class"),
    Lines("path text length", "\t;,"),
    Lines("path text -", "\t|"),
    Lines("path text -word -word", "\t|"),
    Lines("id path text"),
    Lines("-number path text"),
    Lines("id path length"),
    Lines("id path length text"),
    Lines("id path duration_ms text", " "),  # Flashlight
    Lines("-number path text - num_samples gender", "\t"),  # FLEURS, whose first column repeats
    Lines("-number path text - - num_samples gender", "\t"),
    Lines("stem text", "|", file="metadata"),  # LJSpeech names a clip without folder or ending
    Lines("stem - text", "|", file="metadata"),
]
