"""Every expected failure. A message names the cause and the remedy."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

Fault = Literal["unreachable", "slow", "busy", "failed"]


class RagError(Exception):
    """The base of all expected failures."""


class InputError(RagError):
    """An argument, document, filter or file is not acceptable."""


class CredentialsError(InputError):
    """OpenSearch did not accept the asker's own credentials, or the index needs them."""


class NotFoundError(RagError):
    """The index or document does not exist."""


class ConflictError(RagError):
    """Another writer changed the document first."""


class IncompatibleIndexError(RagError):
    """The index was built by another encoder, chunking, format or program."""


class RegressionError(RagError):
    """A new index retrieves worse than the one that it was to replace."""


class ClusterError(RagError):
    """OpenSearch could not be reached, or refused or failed a request."""


class LocalNodeError(RagError):
    """The local node could not be installed, started or stopped."""


class MissingExtraError(RagError):
    """The task needs an extra that is not installed. The message gives the command."""


class ModelError(RagError):
    """A model could not be found, exported or run."""


class UnsuitedGeneratorError(ModelError):
    """The generator cannot do this task, such as checking a claim."""


class RestrictedGeneratorError(ModelError):
    """The generator was trained on passages that this asker may not have been allowed to see."""


class EndpointError(ModelError):
    """A model's endpoint could not be reached, or refused or failed a request."""

    related: Sequence[Any] = ()
    """The `Hit`s that were found for the question, which its asker can still read."""

    def __init__(self, message: str, fault: Fault = "failed", role: str = "generator") -> None:
        super().__init__(message)
        self.role = role
        self.fault = fault
        """What an asker may be told who is not to learn the endpoint's URL."""


def check_text(value: object, what: str) -> None:
    """Refuse anything but text that can be stored as UTF-8."""
    if not isinstance(value, str):
        raise InputError(f"{what} must be text, not {type(value).__name__}.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{what} has a broken Unicode character at offset {error.start}. Remove it."
        ) from None


def check_choice(value: object, choices: object, what: str) -> None:
    """Refuse a value that the `Literal` type `choices` does not list."""
    if value not in get_args(choices):
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(get_args(choices))}.")


def check_instance(value: object, kind: type, what: str) -> None:
    """Refuse an optional argument of another type."""
    if value is not None and not isinstance(value, kind):
        raise InputError(f"`{what}` must be a {kind.__name__}, not {type(value).__name__}.")


def check_count(value: object, what: str, most: int, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"{what} must be a whole number from {least} to {most}, not {value!r}.")


def check_share(value: object, what: str) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InputError(f"{what} must be from 0 to 1, such as 0.1 for 10%, not {value!r}.")
