"""Which names stand for the same person."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

from datamodules.labels import Labels

log = logging.getLogger(__name__)

COUNTER = re.compile(r"[A-Za-z_ -]*\d+")
# One in a thousand of RFW's people is filed under two races. Numbering afresh repeats far more.
RENUMBERED_SHARE = 0.05


def identify(
    groups: Sequence[str], names: Sequence[str], numbered_per_group: bool | None = None
) -> Labels:
    """A person for each (group, name). A name in two groups is one person, unless it is a counter.

    `numbered_per_group` overrides the guess.
    """
    people = set(zip(groups, names, strict=True))
    repeated = [name for name, n in Counter(name for _, name in people).items() if n > 1]
    if numbered_per_group is None and repeated:
        smallest = min(Counter(group for group, _ in people).values())
        numbered_per_group = len(repeated) >= RENUMBERED_SHARE * smallest and all(
            COUNTER.fullmatch(name) for name in repeated
        )
        log.warning(
            "%d names, such as '%s', occur in several groups, and each is taken for %s. "
            "If that is wrong, set numbered_per_group=%s.",
            len(repeated),
            min(repeated),
            "a different person in each" if numbered_per_group else "one person",
            str(not numbered_per_group).lower(),
        )
    if numbered_per_group:
        names = [f"{group}/{name}" for group, name in zip(groups, names, strict=True)]
    return Labels.from_values(names)
