"""The README and docs/ as blocks, code spans, links and anchors."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from string import Template

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILE = r"([\w./-]+\.(?:py|yaml|csv))"


@dataclass(frozen=True)
class Block:
    """`file` is where the reader is told to save it: in its first line, or by "…in `FILE`:"."""

    line: int
    language: str
    text: str
    file: str | None


def blocks(page):
    before = ""
    for token in _tokens(page):
        if token.type == "inline":
            before = token.content
        elif token.type == "fence":
            named = re.match(rf"# {FILE}\n", token.content) or re.search(rf"`{FILE}`:$", before)
            language = token.info.strip() or "sh"
            file = named[1] if named and language != "sh" else None
            yield Block(token.map[0] + 1, language, token.content, file)
            before = ""


def commands(script):
    """The words of each line, without variables. Pipes and the like stay words, and so fail."""
    variables = {}
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(
            Template(line).safe_substitute(variables), posix=True, punctuation_chars=True
        )
        lexer.whitespace_split = True
        words = list(lexer)
        while words and (assigned := re.fullmatch(r"([A-Z_]+)=(.*)", words[0])):
            variables[assigned[1]] = assigned[2]
            words.pop(0)
        if words:
            yield words


def spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    targets = (token.attrGet("href") or token.attrGet("src") for token in _inline(page))
    in_html = re.findall(r'<(?:a|img) [^>]*(?:href|src)="([^"]+)"', page.read_text("utf-8"))
    return [target for target in (*targets, *in_html) if target and "://" not in target]


def anchors(page):
    """As GitHub makes them."""
    tokens = _tokens(page)
    titles = (tokens[i + 1] for i, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(part.content for part in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]
