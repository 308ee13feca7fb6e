"""Finds the functions that a user means."""

import re
import warnings
from collections.abc import Iterable


def is_marker(pattern: str) -> bool:
    """Such as `[xen]`, which as a regular expression would match nearly every name."""
    return bool(re.fullmatch(r"\[[^\]]+\]", pattern))


def matching(pattern: str, names: Iterable[str]) -> set[str]:
    """The name itself if it is one, or else those that contain the text or the regular expression.

    Names such as `List.map.(fun)` and `operator[]` can so be pasted as they are, with spaces around
    them too. The page's search (patterns.js) follows the same rules.
    """
    names = set(names)
    pattern = pattern if pattern in names else pattern.strip()
    if pattern in names:
        return {pattern}
    if is_marker(pattern):
        return {name for name in names if pattern in name}
    try:
        # Python warns of `[[`, whose meaning it may change one day.
        with warnings.catch_warnings(action="ignore"):
            search = re.compile(pattern).search
    except (re.error, OverflowError):
        search = re.compile(re.escape(pattern)).search
    return {name for name in names if pattern in name or search(name)}
