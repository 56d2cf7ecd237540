"""A MkDocs hook that brings in the README, and the other files outside docs/ that pages link to.

The links are written to work in the repository. Here they are pointed at those files' pages.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
README = ROOT / "README.md"
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)# ]+(?=[)#])")
_sources: dict[str, Path] = {}


def _uri_of(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    name = str(path.relative_to(ROOT)).lstrip(".").removesuffix(".md")
    return "index.md" if path == README else f"repository/{name}.md"


def _linked_from(page: Path) -> set[Path]:
    return {(page.parent / target).resolve() for target in LINK.findall(page.read_text("utf-8"))}


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = [*ROOT.glob("*.md"), *DOCS.glob("*.md")]
    for path in set(pages).union(*map(_linked_from, pages)):
        _sources[uri := _uri_of(path)] = path
        if not path.is_relative_to(DOCS):
            text = path.read_text("utf-8")
            if path.suffix != ".md":
                text = f"# {path.relative_to(ROOT)}\n\n````{path.suffix[1:]}\n{text}\n````\n"
            files.append(
                File.generated(config, uri, content=text, inclusion=InclusionLevel.NOT_IN_NAV)
            )


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    source = _sources.get(page.file.src_uri)
    if source is None or source.suffix != ".md":
        return markdown
    # Code in a table needs this escape on GitHub, but here it would show.
    markdown = re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)
    folder = Path(page.file.src_uri).parent
    return LINK.sub(
        lambda link: os.path.relpath(_uri_of((source.parent / link[0]).resolve()), folder), markdown
    )
