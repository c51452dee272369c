"""Lays the site out as the repository is, so that a relative link works in both, and MkDocs checks it.

The site holds `docs/`, the Markdown files in the root, and every other file or folder that those link to.
"""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]
ROOT_PAGES = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")
LINK = re.compile(r"\]\(([^)#:\s]+)[)#\s]")


class Listing(File):
    """A page that shows a Python file, or the names in a folder."""

    def __init__(self, name: str, config: MkDocsConfig) -> None:
        super().__init__(
            name, None, config.site_dir, False, dest_uri=f"{name}.html", inclusion=InclusionLevel.NOT_IN_NAV
        )
        path = ROOT / name
        if path.is_dir():
            names = sorted(each.name for each in path.iterdir() if not each.name.startswith((".", "__pycache__")))
            body = "\n".join(f"- `{each}`" for each in names)
        else:
            body = f"````python\n{path.read_text(encoding='utf-8')}````"
        self.content_string = f"# `{name}`\n\n{body}\n"

    def is_documentation_page(self) -> bool:
        return True


def on_files(files: Files, config: MkDocsConfig) -> Files:
    site = Files(file for file in files if file.src_dir != config.docs_dir)  # The theme's own.
    docs = (file.src_uri for file in files if file.src_dir == config.docs_dir)
    names = {*ROOT_PAGES, *(f"docs/{name}" for name in docs if not name.endswith((".py", ".pyc")))}
    names |= {name for page in names if page.endswith(".md") for name in linked_from(page)}
    for name in sorted(names):
        if name.endswith(".py") or (ROOT / name).is_dir():
            site.append(Listing(name, config))
        else:
            site.append(File(name, str(ROOT), config.site_dir, use_directory_urls=False))
    return site


def linked_from(page: str) -> Iterator[str]:
    """The targets that exist in the repository. MkDocs reports the others."""
    for target in LINK.findall((ROOT / page).read_text(encoding="utf-8")):
        name = posixpath.normpath(posixpath.join(posixpath.dirname(page), target))
        if not name.startswith(("..", "/")) and (ROOT / name).exists():
            yield name
