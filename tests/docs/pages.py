"""The manual's pages, as GitHub would show them."""

import re
import shlex
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md")),
    "ksregnet_core/weights/MODEL_CARD.md",
]


@dataclass
class Section:
    """What stands under one heading."""

    page: str
    anchor: str
    blocks: list = field(default_factory=list)  # (language, text) of each fence
    spans: list = field(default_factory=list)  # code within a line
    links: list = field(default_factory=list)

    def __str__(self):
        return f"{self.page}#{self.anchor}"


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


@cache
def sections(page):
    found, tokens = [], MarkdownIt().enable("table").parse(text(page))
    for token, following in zip(tokens, tokens[1:] + tokens[:1], strict=True):
        if token.type == "heading_open":
            title = "".join(child.content for child in following.children)
            found.append(Section(page, re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")))
        if token.type in ("fence", "code_block"):
            found[-1].blocks.append((token.info, token.content))
        for child in token.children or ():
            if child.type == "code_inline":
                found[-1].spans.append(child.content)
            if child.type in ("link_open", "image"):
                found[-1].links.append(child.attrs.get("href") or child.attrs["src"])
    return found


def all_sections():
    return [section for page in PAGES for section in sections(page)]


def commands(script):
    """The words of each command. As in a shell, a `#` within a word begins no comment."""
    lines = re.sub(r"(?m)(^|\s)#.*", "", script).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line))]
