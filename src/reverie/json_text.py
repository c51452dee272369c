"""Reading JSON that anyone may have written."""

import json
from pathlib import Path
from typing import Any

# Far below Python's limit on recursion, as whatever is read is later copied, compared and printed.
MOST_DEPTH = 100


def parse_json(text: str | bytes) -> Any:
    """Whatever is wrong with the text, the error is a ValueError."""
    too_deep = ValueError(f"it is nested more than {MOST_DEPTH} deep")
    try:
        document = json.loads(text)
    except RecursionError:
        raise too_deep from None
    level = [document]
    for _ in range(MOST_DEPTH + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return document
        level = [value for each in containers for value in (each.values() if isinstance(each, dict) else each)]
    raise too_deep


def json_object_in(path: Path) -> dict[str, Any]:
    """Empty where the file is missing or damaged, or holds another value."""
    try:
        content = parse_json(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
