"""The three models of one `Rag`, each exported and loaded when it is first needed."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Final, get_args

from rag_opensearch.acl import Acl, Asker
from rag_opensearch.calibration import Calibration
from rag_opensearch.errors import InputError, RestrictedGeneratorError, check_choice, check_instance
from rag_opensearch.models.folders import (
    Bundle,
    check_destination,
    exported,
    is_exported,
    read_bundle,
    write_bundle,
)
from rag_opensearch.models.manifest import EncoderManifest, Role, holds_chat_model
from rag_opensearch.models.onnx.chat import ChatGenerator
from rag_opensearch.models.onnx.encoders import Encoder, Reranker
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.onnx.seq2seq import OnnxGenerator
from rag_opensearch.models.protocols import LanguageModel
from rag_opensearch.settings import NO_RERANKER, PROFILES, Endpoint, Profile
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
        share_with: Acl | None = None,
        **named: Name,
    ) -> None:
        check_instance(endpoint, Endpoint, "endpoint")
        check_instance(share_with, Acl, "share_with")
        if endpoint and named.get("generator") is not None:
            raise InputError("An endpoint takes the generator's place. Name only one of them.")
        self.endpoint, self._share_with = endpoint, share_with
        for role, name in {**named, "models": bundle}.items():
            if not isinstance(name, Name):
                raise InputError(f"`{role}` must be a name or a folder, not {type(name).__name__}.")
        self._names: dict[str, str] = {}
        bundled = Bundle("default")
        if bundle is not None:
            bundled, self._names = read_bundle(Path(bundle).expanduser().absolute())
        if endpoint or any(name is not None for name in named.values()):
            bundled = replace(bundled, training=None)  # Its scores are not these models'.
        self.bundle = replace(bundled, profile=profile or bundled.profile)
        check_choice(self.bundle.profile, Profile, "profile")
        self.defaults = PROFILES[self.bundle.profile]
        self._names |= {role: str(name) for role, name in named.items() if name is not None}
        self.runtime, self.notify = runtime, runtime.notify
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
                found = exported("encoder", name, self.runtime.notify)
                if EncoderManifest.read(found).fingerprint == identity.fingerprint:
                    return self._load_encoder(found)
        return self.named_encoder(identity.name, identity.query_encoder)

    def exported_encoder(self, name: str | None) -> str | None:
        """The folder that `name`, or else the chosen encoder, stands for if it is exported.

        An index records it for all of its readers, so it is never a trained one.
        """
        if not is_exported(name := name or self._name("encoder")):
            return None
        folder = exported("encoder", name, self.runtime.notify)
        return None if EncoderManifest.read(folder).trained else str(folder)

    def named_encoder(self, name: str, query_encoder: str | None = None) -> Encoder:
        return self._load_encoder(exported("encoder", name, self.runtime.notify, query_encoder))

    def loaded_encoder(self, fingerprint: str) -> Encoder | None:
        loaded = self._encoders.values()
        return next((each for each in loaded if each.identity.fingerprint == fingerprint), None)

    def _load_encoder(self, folder: Path) -> Encoder:
        if (encoder := self._encoders.get(folder)) is not None:
            return encoder
        with self._locks["encoder"]:
            encoder = self._encoders.get(folder) or Encoder(folder, self.runtime)
            # Replaced whole, so that questions read it without waiting for a load.
            self._encoders = dict([*(self._encoders | {folder: encoder}).items()][-KEPT_ENCODERS:])
            return encoder

    def reranker(self) -> Reranker | None:
        with self._locks["reranker"]:
            if self._reranker is None and self._name("reranker") != NO_RERANKER:
                self._reranker = Reranker(self._folder("reranker"), self.runtime)
            return self._reranker

    def generator(self) -> LanguageModel:
        with self._locks["generator"]:
            if self._generator is None and self.endpoint:
                # Here, so that other generators do not pay for loading the HTTP client.
                from rag_opensearch.models.openai.generator import EndpointGenerator

                self._generator = EndpointGenerator(self.endpoint, self.runtime.notify)
            if self._generator is None:
                folder = self._folder("generator")
                kind = ChatGenerator if holds_chat_model(folder) else OnnxGenerator
                self._generator = kind(folder, self.runtime)
            return self._generator

    def generator_for(self, asker: Asker | None) -> LanguageModel:
        """Weights can repeat what they were trained on, whatever passages they are shown."""
        generator = self.generator()
        if generator.trained and not generator.trained.serves(asker, self._share_with):
            raise RestrictedGeneratorError(
                "The generator was trained on restricted passages, and answers only the user who "
                "trained it. The operator can allow others with --share-with."
            )
        return generator

    def replaced(self, folders: Mapping[Role, Path], calibration: Calibration | None) -> "Library":
        """The same models, but for those in these exported folders."""
        names = self._names | {role: str(folder) for role, folder in folders.items()}
        names.pop("query_encoder", None)
        other = Library(self.runtime, self.bundle.profile, None, None, self._share_with, **names)
        other.bundle = replace(other.bundle, calibration=calibration)
        return other

    def export(self, out: Path) -> None:
        check_destination(out)
        write_bundle(out, self.bundle, self.folders(self._encoder_folder(None)))

    def folders(self, encoder: Path) -> dict[Role, Path]:
        folders: dict[Role, Path] = {"encoder": encoder}
        if self._name("reranker") != NO_RERANKER:
            folders["reranker"] = self._folder("reranker")
        if self.endpoint is None:
            folders["generator"] = self._folder("generator")
        return folders

    def _name(self, role: Role) -> str:
        return self._names.get(role, getattr(self.defaults, role))

    def _folder(self, role: Role) -> Path:
        return exported(role, self._name(role), self.runtime.notify)

    def _encoder_folder(self, of_index: EncoderIdentity | None) -> Path:
        name, partner = self._name("encoder"), None
        if self.defaults.generator_encodes_questions:
            partner = None if is_exported(name) else self._name("generator")
        elif of_index is not None and "encoder" not in self._names:
            name, partner = of_index.name, of_index.query_encoder
        partner = self._names.get("query_encoder", partner)
        return exported("encoder", name, self.runtime.notify, partner)
