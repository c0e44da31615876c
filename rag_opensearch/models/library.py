"""The three models of one `Rag`, each exported and loaded when it is first needed."""

from pathlib import Path
from threading import Lock
from typing import Final, get_args

from rag_opensearch.errors import InputError
from rag_opensearch.models.bundle import check_destination, read_bundle, write_bundle
from rag_opensearch.models.cache import exported, is_exported
from rag_opensearch.models.chat import ChatGenerator
from rag_opensearch.models.encoder import Encoder
from rag_opensearch.models.endpoint.settings import Endpoint
from rag_opensearch.models.generator import OnnxGenerator
from rag_opensearch.models.language import LanguageModel
from rag_opensearch.models.manifest import EncoderManifest, Role, holds_chat_model
from rag_opensearch.models.reranker import Reranker
from rag_opensearch.models.runtime import Runtime
from rag_opensearch.profiles import NO_RERANKER, PROFILES
from rag_opensearch.settings import Profile, check_choice, check_instance
from rag_opensearch.types import EncoderIdentity

Name = str | Path | None

KEPT_ENCODERS: Final = 2
"""The one that serves, and the one that a swap or a rollback will call for."""


class Library:
    """A model named outright wins over the exported folder's, and that over the profile's."""

    def __init__(
        self,
        runtime: Runtime,
        profile: Profile | None,
        bundle: Name,
        endpoint: Endpoint | None = None,
        **named: Name,
    ) -> None:
        check_instance(endpoint, Endpoint, "endpoint")
        if endpoint and named.get("generator") is not None:
            raise InputError("An endpoint takes the generator's place. Name only one of them.")
        self._endpoint = endpoint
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
        self._runtime, self.notify = runtime, runtime.notify
        # One each, so that a search does not wait for the generator to be exported.
        self._locks = {role: Lock() for role in get_args(Role)}
        self._encoders: dict[Path, Encoder] = {}
        self._corpus: str | None = None
        self._reranker: Reranker | None = None
        self._generator: LanguageModel | None = None

    def encoder(
        self, of_index: EncoderIdentity | None, corpus: str | None = None, folder: str | None = None
    ) -> Encoder:
        """Unless an encoder was chosen, the one that built the index.

        A chosen encoder that has fitted `corpus` once gives way when a reindex replaces it.
        """
        chosen = self.defaults.generator_encodes_questions or any(
            role in self._names for role in ("encoder", "query_encoder")
        )
        if of_index is not None and (self.has_served(corpus) or not chosen):
            return self.encoder_of(of_index, folder)
        encoder = self._load_encoder(self._encoder_folder(of_index))
        if corpus is not None and encoder.identity == of_index:
            self.serve(corpus)
        return encoder

    def serve(self, corpus: str) -> None:
        """From now on, use whichever encoder the index of `corpus` names."""
        self._corpus = corpus

    def has_served(self, corpus: str | None) -> bool:
        return corpus is not None and corpus == self._corpus

    def encoder_of(self, identity: EncoderIdentity, folder: str | None = None) -> Encoder:
        """The one that an index names, from an exported folder that has it or else by name."""
        if loaded := self.loaded_encoder(identity.fingerprint):
            return loaded
        for name in filter(None, (self._name("encoder"), folder)):
            if is_exported(name):
                found = exported("encoder", name, self._runtime.notify)
                if EncoderManifest.read(found).fingerprint == identity.fingerprint:
                    return self._load_encoder(found)
        return self.named_encoder(identity.name, identity.query_encoder)

    def exported_encoder(self, name: str | None) -> str | None:
        """The folder that `name`, or else the chosen encoder, stands for if it is exported."""
        name = name or self._name("encoder")
        return str(exported("encoder", name, self._runtime.notify)) if is_exported(name) else None

    def named_encoder(self, name: str, query_encoder: str | None = None) -> Encoder:
        return self._load_encoder(exported("encoder", name, self._runtime.notify, query_encoder))

    def loaded_encoder(self, fingerprint: str) -> Encoder | None:
        loaded = self._encoders.values()
        return next((each for each in loaded if each.identity.fingerprint == fingerprint), None)

    def _load_encoder(self, folder: Path) -> Encoder:
        if (encoder := self._encoders.get(folder)) is not None:
            return encoder
        with self._locks["encoder"]:
            encoder = self._encoders.get(folder) or Encoder(folder, self._runtime)
            # Replaced whole, so that questions read it without waiting for a load.
            self._encoders = dict([*(self._encoders | {folder: encoder}).items()][-KEPT_ENCODERS:])
            return encoder

    def reranker(self) -> Reranker | None:
        with self._locks["reranker"]:
            if self._reranker is None and self._name("reranker") != NO_RERANKER:
                self._reranker = Reranker(self._folder("reranker"), self._runtime)
            return self._reranker

    def generator(self) -> LanguageModel:
        with self._locks["generator"]:
            if self._generator is None and self._endpoint:
                # Here, so that other generators do not pay for loading the HTTP client.
                from rag_opensearch.models.endpoint.generator import EndpointGenerator

                self._generator = EndpointGenerator(self._endpoint, self._runtime.notify)
            if self._generator is None:
                folder = self._folder("generator")
                kind = ChatGenerator if holds_chat_model(folder) else OnnxGenerator
                self._generator = kind(folder, self._runtime)
            return self._generator

    def export(self, out: Path) -> None:
        check_destination(out)
        folders: dict[Role, Path] = {"encoder": self._encoder_folder(None)}
        if self._name("reranker") != NO_RERANKER:
            folders["reranker"] = self._folder("reranker")
        if self._endpoint is None:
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
