"""Errors that a user can act on. Each message names the file, the cause and the remedy."""


class VigatError(Exception):
    """Invalid input or state. The command line shows its message without a traceback."""


class VideoError(VigatError):
    """One video cannot be read. Processing continues with the others."""
