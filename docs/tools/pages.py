"""A Markdown page as a list of examples, each with the output and the picture that follow it."""

import re
from dataclasses import dataclass

# A block that needs an account, the network or another package says so in a comment on the line above it.
BLOCK = re.compile(
    r"^(?P<needs><!--[^\n]*-->\n)?```(?P<language>\w*)[^\n]*\n(?P<code>.*?)^```\n?"
    r"(?P<fence>\n*```output(?P<loose> loose)?\n(?P<output>.*?)^```\n?)?"
    r"(?P<image>\n*!\[(?P<caption>[^\]]*)\]\((?P<picture>[\w./]*figures/[\w-]+\.png)\)\n?)?",
    re.MULTILINE | re.DOTALL,
)
CALLS = re.compile(r"^\| Method \| Call \|\n.*\n((?:\|.*\n)+)", re.MULTILINE)


@dataclass(frozen=True)
class Example:
    """Python code, or shell commands, and what the page says that they give."""

    code: str
    commands: tuple[str, ...] | None = None
    output: str | None = None
    loose: bool = False
    picture: str | None = None
    place: re.Match | None = None


def examples(text: str) -> list[Example]:
    """The blocks that can be run, in order, and then the calls in any table headed `Method | Call`."""
    found = []
    for block in BLOCK.finditer(text):
        commands = _commands(block["language"], block["code"])
        if not block["needs"] and (commands or block["language"] == "python"):
            loose = bool(block["loose"])
            found.append(Example(block["code"], commands, block["output"], loose, block["picture"], block))
    rows = "".join(CALLS.findall(text)).splitlines()
    return found + [Example(re.fullmatch(r"\|.*\| `([^`]+)` \|", row)[1]) for row in rows]


def _commands(language: str, code: str) -> tuple[str, ...] | None:
    if language == "console" or code.startswith("$ "):
        return tuple(re.findall(r"^\$ (.*)", code, re.MULTILINE))
    if language in ("sh", "bash", "shell") or code.startswith("quantml "):
        return tuple(code.splitlines())
    return None


def replaced(text: str, edits: list[tuple[tuple[int, int], str]]) -> str:
    """`text` with each (start, end) span replaced."""
    for (start, end), new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def outside_requests(text: str) -> list[str]:
    """The addresses that a browser would fetch on opening this HTML or CSS. Links to click are not."""
    loads = r"""(?:<[^>]*\s(?:src|srcset|data|poster)=|<link\b[^>]*\shref=|url\(|@import\s)\s*["']?"""
    return re.findall(loads + r"""((?:https?:)?//[^\s"')>]+)""", text)
