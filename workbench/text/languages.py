"""The one place that knows a language's codes, script, spacing and case.

A *language* is a code from `language_code`, or "" where nothing names one. The text then decides.
"""

import functools
import itertools
import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

import babel
import numpy as np
import regex
from babel.core import get_global
from numpy.typing import NDArray

#: A letter of a script without spaces. "SA" has Thai, Lao, Khmer, Burmese and their relatives.
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Bopomofo}\p{Yi}\p{Tibetan}\p{Javanese}\p{Balinese}"
    r"\p{Line_Break=SA}]"
)
#: With its vowel signs, tone marks and any invisible break after it.
_UNSPACED_LETTER = regex.compile(rf"({_UNSPACED}[\p{{M}}\p{{Cf}}]*)")
_SPACE_BESIDE_UNSPACED = regex.compile(rf"(?<={_UNSPACED})\s+|\s+(?={_UNSPACED})")
_HAN, _HANGUL = regex.compile(r"\p{Han}"), regex.compile(r"\p{Hangul}")
#: Their I has no dot in either case, and their i has one in both.
_DOTLESS_I = ("tr", "az", "crh", "gag", "tt")
#: Most corpora and models call Bokmål Norwegian.
_SAME = {"nb": "no"}
_SEVERAL = regex.compile(r"[,;+/&]| and ")
#: Tags such as <unk> and [noise], whose case says nothing of the words'.
_TAG = regex.compile(r"<[^<>]*>|\[[^\[\]]*\]")
#: A corpus is judged by so many of its texts, and a text by so many of its characters.
_SAMPLED_TEXTS, _SAMPLED_CHARACTERS = 1000, 24


# Codes


def language_code(spelling: str) -> str | None:
    """The shortest code of a language, from any code, locale or name. None if it is none.

    >>> [language_code(one) for one in ("de", "German", "de-DE", "deu_Latn", "Deutsch", "?")]
    ['de', 'de', 'de', 'de', 'de', None]
    """
    spelling = spelling.strip().strip("<|>_").lower()
    if not spelling or _SEVERAL.search(spelling):
        return None
    first_word = regex.split(r"[-_\s(]", spelling)[0]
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


def is_same_language(one: str, other: str) -> bool:
    """Of any two spellings. An empty one is no language."""
    codes = (language_code(spelling) or _subtags(spelling)[0] for spelling in (one, other))
    first, second = (_SAME.get(code, code) for code in codes)
    return bool(first) and first == second


def codes_for(spelling: str, codes: Collection[str]) -> list[str]:
    """Those of a model's codes that a spelling may mean.

    >>> [codes_for(one, ["deu_Latn", "zho_Hans", "zho_Hant"]) for one in ("de", "zh-TW", "zh")]
    [['deu_Latn'], ['zho_Hant'], ['zho_Hans', 'zho_Hant']]
    """
    if exact := [code for code in codes if _subtags(code) == _subtags(spelling)]:
        return exact
    scripts = {code: _script_tag(code) for code in codes if is_same_language(code, spelling)}
    wanted, (_, *regions) = _script_tag(spelling), _subtags(spelling)
    if regions and not wanted:
        likely, language = get_global("likely_subtags"), language_code(spelling) or ""
        locale = likely.get(f"{language}_{regions[0].upper()}") or likely.get(language, "")
        wanted = _script_tag(locale)
    alike = [code for code, script in scripts.items() if script == wanted]
    return alike or [code for code, script in scripts.items() if not (script and wanted)]


def _subtags(spelling: str) -> list[str]:
    return list(regex.split(r"[-_]", spelling.strip().strip("_").lower()))


def _script_tag(spelling: str) -> str:
    return next((tag for tag in _subtags(spelling)[1:] if len(tag) == 4), "")


# Script and spacing


def code_points(text: str) -> NDArray[np.int32]:
    return np.frombuffer(text.encode("utf-32", "replace"), np.int32, -1, 4)  # after the BOM


def has_unspaced(texts: Iterable[str]) -> bool:
    """Whether any letter is of a script without spaces. It is quick for many texts at once."""
    joined = "".join(itertools.filterfalse(str.isascii, texts))
    distinct = np.flatnonzero(np.bincount(code_points(joined))).tolist()
    return bool(_UNSPACED_LETTER.search("".join(map(chr, distinct))))


@functools.cache
def has_spaces(language: str) -> bool:
    """Whether it puts spaces between words, by the script in which it writes its own name."""
    if not babel.localedata.exists(language):
        return True
    return not has_unspaced([babel.Locale.parse(language).language_name or ""])


def words_of(text: str) -> list[str]:
    """What lies between spaces. In a script without them, each letter counts as a word.

    >>> words_of("用AI写 two words"), words_of("น้ำดี")
    (['用', 'AI', '写', 'two', 'words'], ['น้', 'ำ', 'ดี'])
    """
    if not text.isascii():
        text = " ".join(_UNSPACED_LETTER.split(text))
    return text.split()


def joined(texts: Iterable[str]) -> str:
    """With a space between two of them, except beside a script that has none.

    >>> joined(["用", "AI", "写", "two", "words"])
    '用AI写two words'
    """
    parts = [""]
    for text in filter(None, texts):
        if parts[-1]:
            parts.append(closed_up(f"{parts[-1][-1]} {text[0]}")[1:-1])
        parts.append(text)
    return "".join(parts)


def closed_up(text: str) -> str:
    """Without the spaces beside a script that needs none, where writers put them at will."""
    return text if text.isascii() else str(_SPACE_BESIDE_UNSPACED.sub("", text))


def is_unspaced(texts: Sequence[str]) -> bool:
    """Whether they are mostly in a script without spaces."""
    letters = _first_letters(texts)
    return 2 * len(_UNSPACED_LETTER.findall(letters)) > len(letters)


def bleu_tokenizer(texts: Sequence[str], language: str = "") -> str:
    """sacrebleu's for these references. "char" stands in where it has none, or needs MeCab.

    >>> [bleu_tokenizer([one]) for one in ("ein Haus", "在家看书", "家で読む", "집에서", "ที่บ้าน")]
    ['13a', 'zh', 'char', 'char', 'char']
    """
    letters = _first_letters(texts)
    unspaced = len(_UNSPACED_LETTER.findall(letters))
    to_split = unspaced + len(_HANGUL.findall(letters))
    is_named = unspaced and not has_spaces(language)
    if not is_named and 2 * to_split <= len(letters):
        return "13a"
    is_chinese = language != "ja" and len(_HAN.findall(letters)) > 0.9 * to_split
    return "zh" if is_chinese else "char"


def script_of(text: str) -> str:
    """That of most of its letters, as Unicode's names begin. Kana count as "CJK"."""
    if text.isascii():
        return "LATIN"
    sample = text[:: 1 + len(text) // _SAMPLED_CHARACTERS]
    return statistics.mode([*map(_script_of_letter, filter(str.isalpha, sample))] or ["LATIN"])


@functools.cache
def _script_of_letter(letter: str) -> str:
    script = unicodedata.name(letter, "CJK").split()[0]
    return "CJK" if script.startswith(("HIRAGANA", "KATAKANA")) else script


def _sample(texts: Sequence[str]) -> str:
    return str(_TAG.sub(" ", " ".join(texts[:: 1 + len(texts) // _SAMPLED_TEXTS])))


def _first_letters(texts: Sequence[str]) -> str:
    """Of each word of a sample."""
    return "".join(word[0] for word in words_of(_sample(texts)) if word[0].isalpha())


# Case


def language_for_case(texts: Sequence[str], language: str = "", letters: str = "") -> str:
    """The language if there is one, and otherwise "tr" for texts that are cased as Turkish is.

    `letters` are those of a vocabulary, which settle it for a text of a few words.

    >>> language_for_case(["IRMAK İZMİR"]), language_for_case(["I think it is in İzmir"])
    ('tr', '')
    """
    if language:
        return language
    counts = Counter(_sample(texts) + letters)
    turkic = sum(counts[letter] for letter in "ıİğĞ")
    return "tr" if 3 * turkic > counts["i"] + counts["I"] else ""


def lowered(text: str, language: str) -> str:
    """
    >>> lowered("İZMİR IRMAK", "tr"), lowered("IRIS", "en")
    ('izmir ırmak', 'iris')
    """
    text = text.replace("I\u0307", "İ")
    if language in _DOTLESS_I:
        text = text.replace("I", "ı")
    return text.lower().replace("i\u0307", "i")  # which is what Python makes of İ


def uppered(text: str, language: str) -> str:
    return (text.replace("i", "İ") if language in _DOTLESS_I else text).upper()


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


def case_rule(texts: Sequence[str], language: str, case: str | None) -> Callable[[str], str]:
    """By a model's `case` option. Without one, texts that are all in capitals are lowered.

    It is `str` where the texts keep their case.
    """
    if case == "lower" or (case is None and are_in_capitals(texts)):
        return functools.partial(lowered, language=language_for_case(texts, language))
    return str
