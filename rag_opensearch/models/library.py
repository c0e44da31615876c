"""The three models of one `Rag`, each exported and loaded when it is first needed."""

from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import get_args

from rag_opensearch.errors import InputError
from rag_opensearch.models.bundle import check_destination, read_bundle, write_bundle
from rag_opensearch.models.cache import exported, is_exported
from rag_opensearch.models.encoder import Encoder
from rag_opensearch.models.generator import OnnxGenerator
from rag_opensearch.models.manifest import Role
from rag_opensearch.models.reranker import Reranker
from rag_opensearch.models.runtime import Runtime
from rag_opensearch.profiles import NO_RERANKER, PROFILES
from rag_opensearch.settings import Profile, check_choice
from rag_opensearch.types import EncoderIdentity

Name = str | Path | None


class Library:
    """A model named outright wins over the exported folder's, and that over the profile's."""

    def __init__(
        self, runtime: Runtime, profile: Profile | None, bundle: Name, **named: Name
    ) -> None:
        for role, name in {**named, "models": bundle}.items():
            if not isinstance(name, Name):
                raise InputError(f"`{role}` must be a name or a folder, not {type(name).__name__}.")
        self._names: dict[str, str] = {}
        if bundle is not None:
            bundled_profile, self._names = read_bundle(Path(bundle).expanduser().absolute())
            profile = profile or bundled_profile
        self._profile: Profile = profile or "default"
        check_choice(self._profile, Profile, "profile")
        self.defaults = PROFILES[self._profile]
        self._names |= {role: str(name) for role, name in named.items() if name is not None}
        self._runtime = runtime
        # One each, so that a search does not wait for the generator to be exported.
        self._locks = {role: Lock() for role in get_args(Role)}
        self._encoder: Encoder | None = None
        self._reranker: Reranker | None = None
        self._generator: OnnxGenerator | None = None

    def encoder(self, of_index: Callable[[], EncoderIdentity | None]) -> Encoder:
        """Unless an encoder was chosen, the one that built the index."""
        with self._locks["encoder"]:
            if self._encoder is None:
                self._encoder = Encoder(self._encoder_folder(of_index()), self._runtime)
            return self._encoder

    def reranker(self) -> Reranker | None:
        with self._locks["reranker"]:
            if self._reranker is None and self._name("reranker") != NO_RERANKER:
                self._reranker = Reranker(self._folder("reranker"), self._runtime)
            return self._reranker

    def generator(self) -> OnnxGenerator:
        with self._locks["generator"]:
            if self._generator is None:
                self._generator = OnnxGenerator(self._folder("generator"), self._runtime)
            return self._generator

    def export(self, out: Path) -> None:
        check_destination(out)
        folders: dict[Role, Path] = {"encoder": self._encoder_folder(None)}
        if self._name("reranker") != NO_RERANKER:
            folders["reranker"] = self._folder("reranker")
        folders["generator"] = self._folder("generator")
        write_bundle(out, self._profile, folders)

    def _name(self, role: Role) -> str:
        return self._names.get(role, getattr(self.defaults, role))

    def _folder(self, role: Role) -> Path:
        return exported(role, self._name(role), self._runtime.notify)

    def _encoder_folder(self, of_index: EncoderIdentity | None) -> Path:
        name, partner = self._name("encoder"), None
        if self.defaults.generator_encodes_questions:
            partner = None if is_exported(name) else self._name("generator")
        elif of_index is not None and "encoder" not in self._names:
            name, partner = of_index.name, of_index.query_encoder
        partner = self._names.get("query_encoder", partner)
        return exported("encoder", name, self._runtime.notify, partner)
