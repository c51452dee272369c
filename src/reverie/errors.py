"""The one exception that Reverie raises for a user's mistake."""


class ReverieError(Exception):
    """A mistake that the user can put right. The message is one line, with the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(line.strip() for line in message.splitlines()))
