"""The error that a user can mend."""


class InputError(ValueError):
    """A fault in the user's files or settings. The message names the cause and the remedy."""


class AlignmentError(InputError):
    """Faces that cannot be aligned. Their names and labels could be read."""
