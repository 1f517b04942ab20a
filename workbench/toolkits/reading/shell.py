"""Shell text as the commands that it would run. Nothing is executed, and no variable is guessed.

`shlex` removes quotes and splits words. It cannot find the statements: it takes `exp/#1` for a
comment, cuts up `$(...)`, and forgets which quotes a variable was in.
"""

import re
import shlex
from collections.abc import Iterator

from workbench.safe_yaml import TooLargeError, most_expanded
from workbench.toolkits.reading.arguments import Command

_BRACED = r"\$\{(?:[^{}]|\{[^{}]*\})*\}"
_COMPUTED = r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|`[^`]*`"
_QUOTED = rf"""'[^']*'|"(?:\\.|{_COMPUTED}|[^"\\])*+\""""
_IN_WORD = rf"""{_QUOTED}|\\\S|{_BRACED}|{_COMPUTED}|=\([^()]*\)|[^\s'"\\;&|()]"""
_TOKEN = re.compile(
    rf"""
    (?P<commented_out> \\[ \t]*\n[ \t]*\#[^\n]* )       # a continued line that is a comment
    | \\[ \t]*(?:\#[^\n]*)?\n | \#[^\n]* | [^\S\n]+     # a continuation, a comment, spaces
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
    """Words as written, and what ended the statement before, which is "#" for a comment."""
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
        elif kind and (words or token[0] != "\n"):
            if words:
                yield words, separator
            words, separator = [], token[0] if kind == "end" else "#"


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
        if words and _ARGUMENT.match(words[0]):
            self._add_arguments(assignments + words, separator)
        elif words:
            known = {name: value for name, value in variables.items() if value is not None}
            self.commands.append(Command(words, known))

    def _add_arguments(self, words: list[str], separator: str) -> None:
        """Arguments on a line of their own, as when a backslash was lost."""
        if not self.commands:
            self.commands.append(Command(words))
            return
        command = self.commands[-1]
        if separator == "#":
            command.warnings.append(
                f"a comment ends the command before {' '.join(words)}, so that is left out, as a "
                "shell leaves it out; remove the comment if it belongs"
            )
            return
        if not _ARGUMENT.match(command.words[0]):
            command.warnings.append(
                f"no backslash leads on to {words[0]}: it is read as part of the command, though a "
                "shell would end the command before it"
            )
        command.words += words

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
