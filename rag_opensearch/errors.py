"""Every expected failure. A message names the cause and the remedy."""


class RagError(Exception):
    """The base of all expected failures."""


class InputError(RagError):
    """An argument, document, filter or file is not acceptable."""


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


class ModelError(RagError):
    """A model could not be found, exported or run."""


class UnsuitedGeneratorError(ModelError):
    """The generator cannot do this task, such as checking a claim."""


class RestrictedGeneratorError(ModelError):
    """The generator was trained on passages that this asker may not have been allowed to see."""


class EndpointError(ModelError):
    """The generator's endpoint could not be reached, or refused or failed a request."""
