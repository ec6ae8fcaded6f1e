"""Ops that match regular expressions. They use RE2, as TensorFlow and onnxruntime do."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import re2

from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.text.elementwise import OfEachString, mapped
from tensorspan.dtypes import NDArray
from tensorspan.errors import InvalidArgumentError, require

_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)


def _compiled(pattern: bytes) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InvalidArgumentError(f"{pattern!r:.80} is no regular expression: {error}") from None


def _only(operand: NDArray, what: str) -> bytes:
    require(operand.size == 1, f"the {what} must be one string")
    return bytes(operand.item())


def _matched(x: NDArray, pattern: bytes) -> NDArray:
    compiled = _compiled(pattern)
    return mapped(lambda text: compiled.fullmatch(text) is not None, x, bool)


def _matches(pattern: Any, text: bytes) -> Iterator[Any]:
    """Yield the matches that RE2 replaces. An empty one may not touch the match before it."""
    position, last_end = 0, -1
    while position <= len(text) and (match := pattern.search(text, position)):
        if match.end() == last_end:
            position += 1
            while position < len(text) and text[position] & 0xC0 == 0x80:
                position += 1  # This skips the rest of a character of several bytes.
        else:
            yield match
            position = last_end = match.end()


def _replaced(x: NDArray, pattern: bytes, rewrite: bytes, everywhere: bool) -> NDArray:
    compiled, escapes = _compiled(pattern), _ESCAPE.findall(rewrite)
    require(
        all(x == b"\\" or (x.isdigit() and int(x) <= compiled.groups) for x in escapes),
        "in the rewrite, a backslash must come before another or before the number of a group",
    )

    def expanded(match: Any) -> bytes:
        return _ESCAPE.sub(lambda x: x[1] if x[1] == b"\\" else match[int(x[1])] or b"", rewrite)

    def replace(text: bytes) -> bytes:
        pieces, done = [], 0
        for match in _matches(compiled, text):
            pieces += [text[done : match.start()], expanded(match)]
            done = match.end()
            if not everywhere:
                break
        return b"".join([*pieces, text[done:]])

    return mapped(replace, x)


@register
class StaticRegexFullMatch(OfEachString):
    signature = "input: string -> output: bool"
    pattern: str

    def run(self, x: NDArray) -> NDArray:
        return _matched(x, self.pattern.encode())


@register
class RegexFullMatch(OfEachString):
    signature = "input: string, pattern: string -> output: bool"

    def run(self, x: NDArray, pattern: NDArray) -> NDArray:
        return _matched(x, _only(pattern, "pattern"))


@register
class StaticRegexReplace(OfEachString):
    pattern: str
    rewrite: str
    replace_global: bool = True

    def run(self, x: NDArray) -> NDArray:
        return _replaced(x, self.pattern.encode(), self.rewrite.encode(), self.replace_global)


@register
class RegexReplace(OfEachString):
    signature = "input: string, pattern: string, rewrite: string -> output: string"
    replace_global: bool = True

    def run(self, x: NDArray, pattern: NDArray, rewrite: NDArray) -> NDArray:
        texts = _only(pattern, "pattern"), _only(rewrite, "rewrite")
        return _replaced(x, *texts, self.replace_global)
