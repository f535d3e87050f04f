"""The errors that end a command with a message and exit code 2."""

# The class of a failed call that is our fault. The client raises it, and the verdict looks for it.
NO_MEMORY = "generator out of memory"


class KfpLoadError(Exception):
    """Nothing can be measured. The message names the place, the cause and the fix."""


class InputError(KfpLoadError):
    """A file, an option or an environment variable can't be used."""


class ServerError(KfpLoadError):
    """The server can't be tested: it is unreachable, isn't KFP, refuses us or lacks a feature."""


class KfpFailed(ServerError):
    """A call or a run that the test needs failed, which may have a cause in the installation."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        # The failed call's error.
        self.said = said
