"""Languages by their usual spellings, and their spacing and case."""

import functools
import re
from collections import Counter
from collections.abc import Iterable

import babel
from babel.core import get_global

_UNSPACED = ("zh", "yue", "ja", "th", "lo", "my", "km", "bo")
#: Their I has no dot in either case, and their i has one in both.
_DOTLESS_I = ("tr", "az")
_SEVERAL = re.compile(r"[,;+/&]| and ")
#: Tags such as <unk> and [noise], whose case says nothing of the words'.
_TAG = re.compile(r"<[^<>]*>|\[[^\[\]]*\]")


def language_code(spelling: str) -> str | None:
    """The shortest code of a language, from any code, locale or name. None if it is none.

    >>> [language_code(one) for one in ("de", "German", "de-DE", "deu_Latn", "Deutsch", "?")]
    ['de', 'de', 'de', 'de', 'de', None]
    """
    spelling = spelling.strip().strip("<|>").lower()
    if _SEVERAL.search(spelling):
        return None
    first_word = re.split(r"[-_\s(]", spelling)[0]
    aliases, codes = get_global("language_aliases"), _codes_by_name()
    for name in (spelling, first_word):
        if name in aliases and name.isalpha():
            return str(aliases[name]).partition("_")[0]
        if name in codes:
            return codes[name]
    return _codes_by_own_name().get(first_word)


@functools.cache
def _codes_by_name() -> dict[str, str]:
    """By their English names, and by the codes themselves."""
    names = {code: name for code, name in babel.Locale("en").languages.items() if code.isalpha()}
    for code in ("und", "mul", "zxx"):  # unknown, several, and none
        names.pop(code, None)
    return {name.lower(): code for code, name in names.items()} | {code: code for code in names}


@functools.cache
def _codes_by_own_name() -> dict[str, str]:
    codes = (code for code in babel.localedata.locale_identifiers() if len(code) == 2)
    return {(babel.Locale(code).language_name or code).lower(): code for code in sorted(codes)}


def has_spaces(language: str) -> bool:
    """Whether the language of this code is written with spaces between words."""
    return language not in _UNSPACED


def lowered(text: str, language: str) -> str:
    """
    >>> lowered("İZMİR IRMAK", "tr"), lowered("IRIS", "en")
    ('izmir ırmak', 'iris')
    """
    if language in _DOTLESS_I:
        text = text.replace("I", "ı")
    return text.replace("İ", "i").lower()


def are_in_capitals(texts: Iterable[str]) -> bool:
    """Whether they have no small letter, and most letters are capitals, as not in "用AI写的字"."""
    characters = Counter[str]()
    for text in texts:
        words = _TAG.sub("", text).replace("ß", "SS")
        if words != words.upper():
            return False
        characters.update(words)
    letters = sum(count for one, count in characters.items() if one.isalpha())
    capitals = sum(count for one, count in characters.items() if one.isupper())
    return 2 * capitals > letters
