"""Shell text as the commands that it would run, and their words as argparse and Hydra read them.

Nothing is executed, and no variable is guessed.
`shlex` removes quotes and splits words. It cannot find the statements: it takes `exp/#1` for a
comment, cuts up `$(...)`, and forgets which quotes a variable was in.
"""

import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.safe_yaml import TooLargeError, load_yaml, most_expanded

_FLAG = re.compile(r"--(?P<name>[A-Za-z][\w.-]*)(?:=(?P<value>.*))?", re.DOTALL)
_OVERRIDE = re.compile(
    r"\+{0,2}(?P<name>[A-Za-z_][\w.]*)=(?P<value>.*)|~(?P<removed>[\w.]+)(?:=.*)?", re.DOTALL
)
_NUMBER = re.compile(r"\d[\d.]*")
_UNEXPANDED = re.compile(r"\$\w+|\$[({].*|`.*", re.DOTALL)
_SCRIPT = re.compile(r"(?!-|.*=)(\S+\.(py|sh)|(\S*/)?fairseq[-_][\w.-]+|espnet2?\.bin\.\w+)")
_HYDRA_FLAGS = {"-cp": "--config-path", "-cd": "--config-dir", "-cn": "--config-name"}


class Syntax(NamedTuple):
    """The flags that do more or less than take one value, of which the last counts."""

    appending: Collection[str] = ()
    switches: Collection[str] = ()
    #: Those that may be cut short, as `--max-dur`.
    abbreviated: Collection[str] = ()


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    #: The shell variables that are set when it runs.
    variables: dict[str, str] = field(default_factory=dict)
    # `parse` fills in the rest.
    flags: dict[str, Any] = field(default_factory=dict)
    positional: list[str] = field(default_factory=list)
    #: Positional words that are variables without a known value, and so may hold more flags.
    unexpanded: list[str] = field(default_factory=list)

    @property
    def script(self) -> PurePosixPath:
        """What it runs, behind any launcher; empty if it names none."""
        for word in self.words:
            if _SCRIPT.fullmatch(word) and not word.endswith("bin.launch"):
                return PurePosixPath(word.lstrip("!"))  # as in a notebook's cell
        return PurePosixPath()

    def parse(self, syntax: Syntax) -> "Command":
        rest = [_HYDRA_FLAGS.get(word, word) for word in reversed(self.words)]
        while rest:
            word = rest.pop()
            if flag := _FLAG.fullmatch(word):
                name = _in_full(flag["name"].replace("-", "_"), syntax.abbreviated)
                texts = (
                    _pop_values(name, rest, syntax) if flag["value"] is None else [flag["value"]]
                )
                self._add_flag(name, texts, syntax)
            elif override := _OVERRIDE.fullmatch(word):
                self._set(override["name"] or override["removed"], _value(override["value"] or ""))
            else:
                self.positional.append(word)
                if self.flags and _UNEXPANDED.fullmatch(word):
                    self.unexpanded.append(word)
        return self

    def _add_flag(self, name: str, texts: list[str], syntax: Syntax) -> None:
        if name in syntax.appending:
            self._set(name, [*self.flags.get(name, []), *map(_value, texts)])
        elif not texts:
            self._set(name, True)
        elif name.endswith("_args"):  # ESPnet's, which hold flags for another command
            self._set(name, texts[0])
        elif name.endswith("_conf") and (inner := _OVERRIDE.fullmatch(texts[0])):
            self._set(f"{name}.{inner['name']}", _value(inner["value"] or ""))
        elif len(texts) == 1:
            self._set(name, _value(texts[0]))
        else:
            self._set(name, [*map(_value, texts)])

    def _set(self, name: str, value: Any) -> None:
        self.flags.pop(name, None)  # so that the last of two names for one key wins as well
        self.flags[name] = value


def _pop_values(name: str, rest: list[str], syntax: Syntax) -> list[str]:
    """Take a flag's word off the rest, or all the numbers that follow it."""
    if not rest or name in syntax.switches:
        return []
    word = rest[-1]
    is_flag = _FLAG.fullmatch(word) or _OVERRIDE.fullmatch(word) or re.fullmatch(r"-[-a-z]", word)
    if is_flag and not name.endswith(("_args", "_opts", "_conf")):
        return []
    texts = [rest.pop()]
    while rest and _NUMBER.fullmatch(word) and _NUMBER.fullmatch(rest[-1]):
        texts.append(rest.pop())
    return texts


def _in_full(name: str, flags: Collection[str]) -> str:
    # A single word, such as --train, is more likely a flag of the script's own.
    longer = [flag for flag in flags if flag.startswith(name)]
    return longer[0] if "_" in name and len(longer) == 1 else name


def _value(word: str) -> Any:
    if word.lower() == "none":
        return None
    if re.fullmatch(r"[\d:]+", word):  # YAML would read 010 as octal, and 1:4 as 64
        return word if ":" in word else int(word)
    try:
        return load_yaml(word)
    except ValueError:
        return word


_BRACED = r"\$\{(?:[^{}]|\{[^{}]*\})*\}"
_COMPUTED = r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|`[^`]*`"
_QUOTED = rf"""'[^']*'|"(?:\\.|{_COMPUTED}|[^"\\])*+\""""
_IN_WORD = rf"""{_QUOTED}|\\\S|{_BRACED}|{_COMPUTED}|=\([^()]*\)|[^\s'"\\;&|()]"""
_TOKEN = re.compile(
    rf"""
    \\[ \t]*(?:\#[^\n]*)?\n | \#[^\n]* | [^\S\n]+       # a continuation, a comment, spaces
    | (?P<placeholder> <[\w./-][\w ./-]*>\S* )          # as in a README
    | [\d&]?[<>]+&?[ \t]*(?:{_IN_WORD})*+               # a redirection
    | (?P<end> ;; | && | \|\| | [\n;&|()] )
    | (?P<word> (?:{_IN_WORD} | \\\n(?=[^\s\#-]))++ )
    | (?P<stray> . )
    """,
    re.DOTALL | re.VERBOSE,
)
_HERE_DOCUMENT = re.compile(r"<<-? *['\"]?(\w+)['\"]?([^\n]*)\n.*?^\s*\1$", re.DOTALL | re.M)
_EXPANSION = rf"\\.|{_COMPUTED}|{_BRACED}|\$(?:[A-Za-z_]\w*|[@*\d])"
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*|[@*\d])(?:(:?[-=])(.*)\}|\}?)")
_WHICH = re.compile(r"(?:\$\(|`)which ([\w.-]+)[)`]")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
#: A flag, or one of Hydra's overrides: no program has such a name.
_ARGUMENT = re.compile(r"--[A-Za-z]|[+~]+[A-Za-z_][\w.]*=|\w+\.[\w.]+=")
_OPENING, _CLOSING = ("if", "case", "for", "while", "until"), ("fi", "esac", "done")
_PREFIXES = ("then", "do", "else", "{", "}", "$", "!", "export", "local", "declare", "env")

#: A variable is None where its value depends on a condition or a loop.
Variables = dict[str, str | None]


def commands(text: str) -> list[Command]:
    """Text that runs nothing, as "a=1 b=2", is the arguments of one command."""
    shell = _Shell(most_expanded(len(text)))
    for words, separator in _statements(_HERE_DOCUMENT.sub(r"\2", text.replace("\r\n", "\n"))):
        shell.follow_blocks(words, separator)
        if words[0] not in (*_OPENING, *_CLOSING, "elif"):
            shell.read(words, separator)
    if not shell.commands:
        return [Command(shell.assignments)]
    first, *others = shell.commands
    if not others and (_ARGUMENT.match(first.words[0]) or "=" in first.words[0]):
        return [Command(shell.assignments + first.words)]
    return shell.commands


def _statements(text: str) -> Iterator[tuple[list[str], str]]:
    """Words as written, and what ended the statement before."""
    words: list[str] = []
    separator = ""
    for token in _TOKEN.finditer(text + "\n\n"):
        kind = token.lastgroup
        if kind == "stray":
            line = text.count("\n", 0, token.start()) + 1
            raise ValueError(f"the {token[0]} on line {line} is not closed")
        if kind == "word":
            words.append(token[0].replace("\\\n", ""))
        elif kind == "placeholder":
            words.append(shlex.quote(token[0]))
        elif kind == "end" and (words or token[0] != "\n"):
            if words:
                yield words, separator
            words, separator = [], token[0]


class _Shell:
    def __init__(self, room: int) -> None:
        self.commands: list[Command] = []
        #: Those that stand alone, as "name=value".
        self.assignments: list[str] = []
        self._variables: Variables = {}
        #: For each open block, the variables as they were before it.
        self._blocks: list[Variables] = []
        #: The characters that variables may still expand to.
        self._room = room

    def follow_blocks(self, words: list[str], separator: str) -> None:
        """What a branch or a loop has set is known only until it ends."""
        is_branch = words[0] in ("else", "elif") or (separator == ";;" and words[0] != "esac")
        if self._blocks and (is_branch or words[0] in _CLOSING):
            self._variables = _in_common(self._blocks.pop(), self._variables)
        if is_branch or words[0] in _OPENING:
            self._blocks.append(dict(self._variables))
        if words[0] == "for" and len(words) > 1:
            self._variables[words[1]] = None

    def read(self, words: list[str], separator: str) -> None:
        variables, assignments = dict(self._variables), []
        while words and (words[0] in _PREFIXES or _ASSIGNMENT.fullmatch(words[0])):
            if assignment := _ASSIGNMENT.fullmatch(words.pop(0)):
                name, appends, word = assignment.groups()
                value = " ".join(self._expanded(word, variables, split=False))
                start = variables.get(name, "") if appends else ""
                variables[name] = None if start is None else start + value
                assignments.append(f"{name}={value}")
        if not words:
            self.assignments += assignments
            is_conditional = separator in ("&&", "||")
            self._variables = (
                _in_common(self._variables, variables) if is_conditional else variables
            )
            return
        words = [part for word in words for part in self._expanded(word, self._variables)]
        if not words:
            return
        if not _ARGUMENT.match(words[0]):
            known = {name: value for name, value in variables.items() if value is not None}
            self.commands.append(Command(words, known))
        elif not self.commands:
            self.commands.append(Command(assignments + words))
        elif _ARGUMENT.match(self.commands[-1].words[0]):  # a list of flags needs no backslashes
            self.commands[-1].words += assignments + words
        else:
            raise WorkbenchError(
                f"a shell would end the command before {words[0]}; end the line above it with a "
                "backslash, and remove any comment between them"
            )

    def _expanded(self, word: str, variables: Variables, split: bool = True) -> list[str]:
        """Without its quotes. A variable that the text does not set stays in it, as `$name`."""

        def in_double_quotes(match: re.Match[str]) -> str:
            if match[0].startswith("\\"):
                return match[0]
            value, _ = self._value_of(match[0], variables)
            return value.replace("\\", "\\\\").replace('"', '\\"')

        def requoted(match: re.Match[str]) -> str:
            if match[0].startswith(("'", "\\")):
                return match[0]
            if match[0].startswith('"'):
                return re.sub(_EXPANSION, in_double_quotes, match[0])
            value, is_known = self._value_of(match[0], variables)
            if is_known and split:
                return re.sub(r"\S+", lambda part: shlex.quote(part[0]), value)
            return shlex.quote(value)

        if word in ('"$@"', '"${@}"'):
            return []
        return shlex.split(re.sub(f"{_QUOTED}|{_EXPANSION}", requoted, word))

    def _value_of(self, expansion: str, variables: Variables) -> tuple[str, bool]:
        """Its value and True, or else the text to leave in its place and False."""
        if which := _WHICH.fullmatch(expansion):
            return which[1], True
        variable = _VARIABLE.fullmatch(expansion)
        if not variable:
            return expansion, False
        name, operator, fallback = variable.groups()
        value = "" if name in ("@", "*") else variables.get(name)
        if operator and (name not in variables or (value == "" and ":" in operator)):
            value = " ".join(self._expanded(fallback, variables, split=False))
        if value is None:
            return f"${name}", False
        self._room -= len(value)
        if self._room < 0:
            raise TooLargeError("its variables stand for far more than a setting can hold")
        return value, True


def _in_common(before: Variables, after: Variables) -> Variables:
    return {name: value if value == before.get(name) else None for name, value in after.items()}
