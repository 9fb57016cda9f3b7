"""Finds the code blocks of the manual, and the comments that stand before them.

<!-- setup: COMMAND -->    runs first, unseen by readers
<!-- not run: REASON -->   says why the block cannot be checked here
"""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from pysupport.paths import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]

_COMMENT = r"<!--((?:(?!-->).)*)-->"
_BLOCK = re.compile(
    rf"(?P<comments>(?:{_COMMENT}\s*)*)^ *```(?P<language>\S*)\n(?P<code>.*?)^ *```$",
    re.DOTALL | re.MULTILINE,
)


@dataclass(frozen=True)
class Block:
    # FILE:LINE
    place: str
    language: str
    code: str
    setup: list[str]
    why_not_run: str


def read_blocks(page: Path) -> list[Block]:
    text = page.read_text()
    blocks = []
    for match in _BLOCK.finditer(text):
        comments = [c.partition(":") for c in re.findall(_COMMENT, match["comments"], re.DOTALL)]
        marks = [(kind.strip(), rest.strip()) for kind, _, rest in comments]
        line = text.count("\n", 0, match.start("code"))
        blocks.append(
            Block(
                place=f"{page.name}:{line}",
                language=match["language"],
                code=textwrap.dedent(match["code"]),
                setup=[rest for kind, rest in marks if kind == "setup"],
                why_not_run="".join(rest for kind, rest in marks if kind == "not run"),
            )
        )
    assert 2 * len(blocks) == len(re.findall(r"^ *```", text, re.MULTILINE)), f"{page}: odd fences"
    return blocks
