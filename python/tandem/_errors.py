"""The exceptions. A fault in the tested side is none of them: it is a verdict."""


class Error(Exception):
    """The base of Tandem's exceptions."""


class BadInputError(Error, ValueError):
    """An option, a model or a file is wrong."""


class UnsupportedError(Error, NotImplementedError):
    """The model uses something that Tandem cannot run."""


class UnavailableError(Error):
    """A device, or a part of Tandem, is absent."""


class RunError(Error, RuntimeError):
    """A run, or the reference side of a check, has crashed, hung or met an error, or the machine has failed it."""


def error_for(code: int, message: str) -> Error:
    """Gives the exception for a status code of tandem/c/base.h."""
    kinds = {3: BadInputError, 5: BadInputError, 6: BadInputError, 12: UnsupportedError, 14: UnavailableError}
    return kinds.get(code, RunError)(message)
