"""Pieces of HTML. A page needs no script and no other file, and users' text is always escaped."""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib import resources
from pathlib import Path

_OPENING = re.compile(rb"<!doctype html>\n.*</title><style>body \{ margin: 0 auto; padding: 1\.5rem 1rem 4rem;")


def is_own_page(path: Path) -> bool:
    """Whether it opens as `document` does."""
    try:
        with path.open("rb") as file:
            return bool(_OPENING.match(file.read(2**16)))
    except OSError:
        return False


def document(title: str, parts: Iterable[str]) -> str:
    style, body = resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8"), "\n".join(parts)
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{style}</style></head>\n<body>{body}</body></html>\n"
    )


def grid(heads: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    head = "".join(f"<th>{escape(text)}</th>" for text in heads)
    body = "".join(f"<tr>{''.join(f'<td>{escape(str(cell))}</td>' for cell in line)}</tr>" for line in lines)
    return f'<table class="grid"><tr>{head}</tr>{body}</table>'


def table(entries: Mapping[str, object]) -> str:
    lines = (f"<tr><th>{escape(name)}</th><td>{escape(str(value))}</td></tr>" for name, value in entries.items())
    return f"<table>{''.join(lines)}</table>"


def chart(svg: bytes, alt: str) -> str:
    return image(svg, "svg+xml", alt, "chart")


def image(content: bytes, kind: str, alt: str, style: str = "frame") -> str:
    data = base64.b64encode(content).decode()
    return f'<img class="{style}" alt="{escape(alt)}" src="data:image/{kind};base64,{data}">'
