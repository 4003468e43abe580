"""Reads a page of the manual. CONTRIBUTING.md says what its blocks may be."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

NOTE = re.compile(r"<!-- (quotes|file|fails|diagram)(?:: (\S+))? -->\n?")


@dataclass
class Block:
    where: str
    language: str
    text: str
    note: str = ""  # The keyword of the comment above it,
    path: str = ""  # and the file that the comment names.
    output: str | None = None  # The text block that follows it.

    @property
    def is_command(self):
        return self.language in ("python", "sh") and self.note in ("", "fails")

    @property
    def commands(self):
        """The commands of a shell block, without their comments."""
        lines = self.text.replace("\\\n", "").splitlines() if self.language == "sh" else []
        return [command for line in lines if (command := re.sub(r"(^|  )#.*", "", line).strip())]


class Page:
    def __init__(self, path):
        self.path = path
        self.tokens = MarkdownIt("commonmark").enable("table").parse(path.read_text())

    @property
    def blocks(self):
        blocks = []
        for above, token in zip([None, *self.tokens], self.tokens, strict=False):
            if token.type == "html_block":
                assert NOTE.fullmatch(token.content), f"{self.where(token)}: an unknown note"
            if token.type not in ("fence", "code_block"):
                continue
            note = NOTE.fullmatch(above.content) if above else None
            block = Block(
                self.where(token), token.info, token.content, *note.groups("") if note else ()
            )
            last = blocks[-1] if blocks else None
            if block.language == "text" and not note and last and last.is_command:
                assert last.output is None, f"{block.where}: a second output of one block"
                last.output = block.text
            else:
                blocks.append(block)
        return blocks

    @property
    def commands(self):
        return [command for block in self.blocks for command in block.commands]

    @property
    def links(self):
        spans = self.spans("link_open") + self.spans("image")
        return [span.attrs.get("href") or span.attrs["src"] for span in spans]

    @property
    def code_spans(self):
        return [span.content for span in self.spans("code_inline")]

    @property
    def anchors(self):
        """The names that GitHub gives to the headings."""
        headings = (
            text.content
            for token, text in zip(self.tokens, self.tokens[1:], strict=False)
            if token.type == "heading_open"
        )
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}

    def spans(self, kind):
        return [span for token in self.tokens for span in token.children or () if span.type == kind]

    def where(self, token):
        return f"{self.path.name}:{token.map[0] + 1}"
