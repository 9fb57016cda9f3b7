"""Checks every code block of the manual, unless a comment before it says why not."""

import contextlib
import json
import re
from pathlib import Path

import pytest
import yaml

from docs.pages import PAGES, Block, read_blocks
from docs.sandbox import Sandbox
from pysupport.certificates import Certificates
from pysupport.paths import ROOT

RUN = ("sh", "python")
# Where a block's lines must be found, so that the build or another test has checked them.
SOURCES = {
    "cpp": ["examples/**/*.cc", "tests/**/*.cc"],
    "cmake": ["examples/**/CMakeLists.txt", "tests/**/CMakeLists.txt"],
    "proto": ["proto/**/*.proto"],
    "haproxy": ["docker/*.cfg"],
}


def checked_blocks(page: Path) -> list[Block]:
    return [block for block in read_blocks(page) if not block.why_not_run]


def is_excerpt(code: str, source: str) -> bool:
    """Whether the lines are in `source`, in order. Comments and spacing may differ."""

    def lines(text: str) -> list[str]:
        return ["".join(re.sub(r"(^|\s)(//|# ).*", "", line).split()) for line in text.splitlines()]

    rest = iter(lines(source))
    return all(line in rest for line in lines(code) if line)


def name_of(page: Path) -> str:
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if any(b.language in RUN for b in checked_blocks(p))], ids=name_of
)
def test_its_examples_run(
    page: Path, tmp_path: Path, certificates: Certificates, monkeypatch: pytest.MonkeyPatch
) -> None:
    with contextlib.ExitStack() as stack:
        sandbox = Sandbox(tmp_path, certificates, monkeypatch, stack)
        for block in checked_blocks(page):
            if block.language in RUN:
                print(block.place)
                sandbox.run(block)


@pytest.mark.parametrize(
    "block",
    [b for p in PAGES for b in checked_blocks(p) if b.language not in (*RUN, "", "text")],
    ids=lambda block: block.place,
)
def test_a_block_that_does_not_run_is_sound(block: Block) -> None:
    if block.language == "json":
        json.loads(block.code)
    elif block.language == "yaml":
        yaml.safe_load(block.code)
    else:
        assert block.language in SOURCES, "no check is known for this language"
        files = [file for pattern in SOURCES[block.language] for file in ROOT.glob(pattern)]
        assert any(is_excerpt(block.code, file.read_text()) for file in files), block.code


def test_a_wrong_example_is_caught(
    tmp_path: Path, certificates: Certificates, monkeypatch: pytest.MonkeyPatch
) -> None:
    page = tmp_path / "page.md"
    page.write_text(
        "<!-- not run: a reason -->\n```sh\nfalse\n```\n\n"
        "<!-- setup: touch made -->\n```sh\nrm made\ngruve inspect absent | cat\ntrue\n```\n"
    )
    (block,) = checked_blocks(page)
    with contextlib.ExitStack() as stack, pytest.raises(AssertionError, match='"absent"'):
        Sandbox(tmp_path, certificates, monkeypatch, stack).run(block)
    assert is_excerpt("a();  // One.\n// ...\nc();", "a();\nb();\n  c();")
    assert not is_excerpt("c();\na();", "a();\nb();\nc();")
