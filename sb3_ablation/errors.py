"""The error for bad input, and help in wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause; the command exits with status 2."""


def suggestion(word: object, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the nearest choice, or nothing if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(word).lower()[:100], by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
