"""Reading JSON that anyone may have written."""

import json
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
        containers = [
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
        ]
        if not containers:
            return document
        level = [value for each in containers for value in each]
    raise too_deep
