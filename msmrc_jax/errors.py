"""The one exception that a user's mistake raises."""


class InputError(ValueError):
    """A file, setting, argument or model that can't be used. The message gives cause and fix."""
