"""Shell text as the commands that it would run. Nothing is executed, and no variable is guessed."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from workbench.safe_yaml import TooLargeError, most_expanded

_BRACED = r"\$\{(?:[^{}]|\{[^{}]*\})*\}"
_COMPUTED = r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|`[^`]*`"
_QUOTED = rf"""'[^']*'|"(?:\\.|{_COMPUTED}|[^"\\])*+\""""
_PIECE = rf"""{_QUOTED}|\\[^\n]|{_BRACED}|{_COMPUTED}|=\([^()]*\)|[^\s'"\\;&|()]"""
_TOKEN = re.compile(
    r"(?P<comment>\#[^\n]*)|(?P<continuation>\\[ \t]*(?:\#[^\n]*)?(?:\n|\Z))|[^\S\n]+"
    r"|(?P<placeholder><[\w./-][\w ./-]*>\S*)"
    rf"|[\d&]?[<>]+&?[ \t]*(?:{_PIECE})*+"  # a redirection
    rf"|(?P<end>;;|&&|\|\||[\n;&|()])|(?P<word>(?:(?!\\\s)(?:{_PIECE})|\\\n(?=[^\s#-]))++)"
    r"|(?P<stray>.)",
    re.DOTALL,
)
_VARIABLE = re.compile(rf"\\.|{_COMPUTED}|{_BRACED}|\$(?:[A-Za-z_]\w*|[@*\d])")
_PARAMETER = re.compile(r"\$\{?([A-Za-z_]\w*|[@*\d])(?:(:?[-=])(.*)\}|\}?)")
_NAME = re.compile(r"\$\{?([A-Za-z_]\w*)")
_HERE_DOCUMENT = re.compile(r"<<-? *['\"]?(\w+)['\"]?([^\n]*)\n.*?^\s*\1$", re.DOTALL | re.M)
_WHICH = re.compile(r"(?:\$\(|`)which ([\w.-]+)[)`]")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
#: A flag, or one of Hydra's overrides: no program has such a name.
_ARGUMENT = re.compile(r"--[A-Za-z]|[+~]+[A-Za-z_][\w.]*=|\w+\.[\w.]+=")
_OPENING, _CLOSING = ("if", "case", "for", "while", "until"), ("fi", "esac", "done")
_PREFIXES = ("then", "do", "else", "{", "}", "$", "!", "export", "local", "declare", "env")


@dataclass
class Command:
    words: list[str]
    #: The variables that the text has set by then.
    variables: dict[str, str] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)


def commands(text: str) -> list[Command]:
    """Text that runs nothing, as "a=1 b=2", is the arguments of one command."""
    text = _HERE_DOCUMENT.sub(r"\2", text.replace("\r\n", "\n"))
    found: list[Command] = []
    # A variable is None where its value depends on a condition or a loop.
    known: dict[str, str | None] = {}
    blocks: list[tuple[dict[str, str | None], set[str]]] = []
    assignments: list[str] = []
    left = most_expanded(len(text))

    def expanded(word: str, variables: dict[str, str | None], split: bool = True) -> list[str]:
        nonlocal left
        left -= sum(len(variables.get(name) or "") for name in _NAME.findall(word))
        if left < 0:
            raise TooLargeError("its variables stand for far more than a setting can hold")
        return _expanded(word, variables, split)

    for words, before in _statements(text):
        first = words[0]
        if first in _OPENING:
            if first == "for" and words[1:]:
                known[words[1]] = None
            blocks.append((dict(known), set()))
        elif blocks and (first in ("else", "elif", *_CLOSING) or before == ";;"):
            outer, changed = blocks[-1]
            changed |= {name for name in known if known[name] != outer.get(name, "")}
            known = dict(outer)
            if first in _CLOSING:
                known |= dict.fromkeys(blocks.pop()[1])
        if first in (*_OPENING, *_CLOSING, "elif"):
            continue

        own, leading = dict(known), []
        while words and (words[0] in _PREFIXES or _ASSIGNMENT.fullmatch(words[0])):
            if match := _ASSIGNMENT.fullmatch(words.pop(0)):
                name, more, value = match.groups()
                start = own.get(name, "") if more else ""
                value = " ".join(expanded(value, own, split=False))
                own[name] = None if start is None else start + value
                leading.append(f"{name}={value}")
        if not words:
            assignments += leading
            sure = before not in ("&&", "||")
            known = {k: v if sure or v == known.get(k) else None for k, v in own.items()}
            continue
        words = [part for word in words for part in expanded(word, known)]
        if words and _ARGUMENT.match(words[0]):
            _continue(found, leading + words, before)
        elif words:
            found.append(Command(words, {k: v for k, v in own.items() if v is not None}))
    if len(found) <= 1 and all(_ARGUMENT.match(x.words[0]) or "=" in x.words[0] for x in found):
        return [Command(assignments + (found[0].words if found else []))]
    return found


def _continue(found: list[Command], words: list[str], before: str) -> None:
    """Arguments on a line of their own, as when a backslash was lost."""
    if not found:
        found.append(Command(words))
    elif before == "#":
        found[-1].cautions.append(
            f"a comment ends the command before {' '.join(words)}, so that is left out, as a "
            "shell leaves it out; remove the comment if it belongs"
        )
    else:
        if not _ARGUMENT.match(found[-1].words[0]):
            found[-1].cautions.append(
                f"no backslash leads on to {words[0]}: it is read as part of the command, though a "
                "shell would end the command before it"
            )
        found[-1].words += words


def _statements(text: str) -> Iterator[tuple[list[str], str]]:
    """Words as written, and what ended the statement before: "#" for a comment within it."""
    words: list[str] = []
    before, continued, cut = "", False, False
    for token in _TOKEN.finditer(text + "\n\n"):
        kind = token.lastgroup
        if kind == "stray":
            line = text.count("\n", 0, token.start()) + 1
            raise ValueError(f"the {token[0]} on line {line} is not closed")
        if kind in ("word", "placeholder"):
            words.append(shlex.quote(token[0]) if kind == "placeholder" else token[0])
        elif kind == "comment":
            cut = continued
        elif kind == "end":
            if words:
                yield words, before
            if words or token[0] != "\n":
                before = "#" if cut else token[0]
            words, cut = [], False
        if kind:
            continued = kind == "continuation"


def _expanded(word: str, known: dict[str, str | None], split: bool = True) -> list[str]:
    """Without its quotes. A variable that the text does not set stays in it, as `$name`."""

    def value(match: re.Match[str], quoted: bool) -> str:
        text = match[0]
        if text.startswith("\\"):
            return text
        found = located[1] if (located := _WHICH.fullmatch(text)) else None
        if parameter := _PARAMETER.fullmatch(text):
            name, operator, fallback = parameter.groups()
            found = "" if name in "@*" else known.get(name)
            if operator and (name not in known or (found == "" and ":" in operator)):
                found = " ".join(_expanded(fallback, known, split=False))
            text = f"${name}"
        if quoted:
            return re.sub(r'["\\]', r"\\\g<0>", text if found is None else found)
        if found is None or not split:
            return shlex.quote(text if found is None else found)
        return re.sub(r"\S+", lambda part: shlex.quote(part[0]), found)

    def piece(match: re.Match[str]) -> str:
        if match[0].startswith('"'):
            return _VARIABLE.sub(lambda inner: value(inner, True), match[0])
        return match[0] if match[0].startswith("'") else value(match, False)

    if word in ('"$@"', '"${@}"'):
        return []
    return shlex.split(re.sub(f"{_QUOTED}|{_VARIABLE.pattern}", piece, word.replace("\\\n", "")))
