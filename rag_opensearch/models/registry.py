"""Which models one `Rag` uses. Each is exported and loaded when it is first needed."""

import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, Final, cast, get_args

from numpy.typing import ArrayLike

from rag_opensearch.acl import Acl, Asker
from rag_opensearch.calibration import SHIPPED, Calibration
from rag_opensearch.downloads import in_background
from rag_opensearch.errors import (
    IncompatibleIndexError,
    InputError,
    ModelError,
    RestrictedGeneratorError,
    check_choice,
    check_instance,
    check_text,
)
from rag_opensearch.models.folders import (
    Bundle,
    check_destination,
    exported,
    is_exported,
    is_folder,
    read_bundle,
    write_bundle,
)
from rag_opensearch.models.generator import Generator
from rag_opensearch.models.manifest import MANIFEST, EncoderManifest, Role, read_manifest
from rag_opensearch.models.onnx.chat import ChatModel
from rag_opensearch.models.onnx.decoder import OnnxGenerator
from rag_opensearch.models.onnx.encoders import OnnxChecker, OnnxEncoder, OnnxReranker
from rag_opensearch.models.onnx.extractive import ExtractiveReader
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.onnx.seq2seq import Seq2SeqModel
from rag_opensearch.models.own import CheckedEncoder, Name, check_given
from rag_opensearch.models.prefixes import PrefixedEncoder
from rag_opensearch.models.protocols import (
    OWN_ENCODER,
    SERVED_ENCODER,
    Checker,
    Encoder,
    Passages,
    Reader,
    Reranker,
    TokenModel,
    reads,
)
from rag_opensearch.settings import NO_CHECKER, NO_RERANKER, PROFILES, Endpoint, Profile
from rag_opensearch.types import EncoderIdentity

GENERATORS: Final[dict[str, Callable[[Path, Runtime], Reader | TokenModel]]] = {
    "seq2seq": Seq2SeqModel,
    "chat": ChatModel,
    "extractive": ExtractiveReader,
}
"""The back end for each `kind` of exported generator."""
ANSWERING: Final[tuple[Role, ...]] = ("reranker", "generator", "checker")
KEPT_ENCODERS: Final = 2
"""For each index: the one that serves, and the one that a swap or a rollback will call for."""


@dataclass(frozen=True)
class _Deferred:
    load: Callable[[], Checker]

    def check(self, claim: str, passages: Passages) -> ArrayLike:
        return self.load().check(claim, passages)

    def reads(self, text: str) -> bool:
        return reads(self.load(), text)

    def fits(self, claim: str, passage: tuple[str, str]) -> bool:
        return self.load().fits(claim, passage)


class Models:
    """A model that was given outright wins over the bundle's, and that over the profile's."""

    def __init__(
        self,
        runtime: Runtime,
        profile: Profile | None,
        bundle: Name,
        endpoint: Endpoint | None = None,
        share_with: Acl | None = None,
        prefixes: tuple[str | None, str | None] = (None, None),
        **given: object,
    ) -> None:
        check_instance(endpoint, Endpoint, "endpoint")
        check_instance(share_with, Acl, "share_with")
        given = {role: model for role, model in given.items() if model is not None}
        if endpoint and "generator" in given:
            raise InputError("An endpoint takes the generator's place. Name only one of them.")
        if isinstance(server := given.get("encoder"), Endpoint):
            # Here, so that other encoders do not pay for loading the HTTP client.
            from rag_opensearch.models.openai.encoder import ServedEncoder

            given["encoder"] = ServedEncoder(server)
        for role, model in {**given, "models": bundle}.items():
            check_given(role, model)
        bundled, names = Bundle("default"), dict[str, str]()
        if bundle is not None:
            bundled, names = read_bundle(Path(bundle).expanduser().absolute())
        if endpoint or given:
            bundled = replace(bundled, training=None)  # Its scores are not these models'.
        self.bundle = replace(bundled, profile=profile or bundled.profile)
        check_choice(self.bundle.profile, Profile, "profile")
        self.defaults = PROFILES[self.bundle.profile]
        self.runtime, self.notify = runtime, runtime.notify
        self.endpoint, self._share_with = endpoint, share_with
        self._own: dict[str, Any] = {r: m for r, m in given.items() if not isinstance(m, Name)}
        self._prefixes = prefixes
        for prefix in prefixes:
            check_text("" if prefix is None else prefix, "A prefix")
        if "encoder" in self._own and "query_encoder" in given:
            raise InputError(
                "An encoder object or endpoint encodes questions too. Omit `query_encoder`."
            )
        if "encoder" in self._own and not isinstance(self._own["encoder"], PrefixedEncoder):
            if prefixes != (None, None):
                raise InputError("An encoder object adds its own prefixes. Leave them out.")
            self._own["encoder"] = CheckedEncoder(self._own["encoder"])
        self._names = names | {r: str(m) for r, m in given.items() if r not in self._own}
        # Whoever brings a generator may have no network, or have trained it to check claims.
        if "generator" in self._own or (not endpoint and is_folder(self._name("generator"))):
            self._names.setdefault("checker", NO_CHECKER)
        # One each, so that a search does not wait for the generator to be exported.
        self._locks = {role: Lock() for role in get_args(Role)}
        self._encoders: dict[Path, Encoder] = {}
        self.kept_encoders = KEPT_ENCODERS
        self._reranker: Reranker | None = self._own.get("reranker")
        self._generator: Generator | None = None
        self._checker: Checker | None = self._own.get("checker")
        self._fetches: dict[Role, Future[Path] | None] = {}
        self._used: set[Path] = set()

    def prefetch(self, roles: Iterable[Role] = ANSWERING) -> None:
        """Begin to download and build these side by side. A failure waits for who needs the model.

        The encoder is that of a new index.
        """
        absent = {"reranker": NO_RERANKER, "checker": NO_CHECKER}
        for role in roles:
            if role not in self._fetches:
                self._fetches[role] = None
                elsewhere = role in self._own or (role == "generator" and self.endpoint)
                if not elsewhere and self._name(role) != absent.get(role):
                    self._fetches[role] = in_background(partial(self._exported, role))

    @property
    def encoder_is_chosen(self) -> bool:
        """If not, an existing index decides which encoder is used."""
        return self._model_is_chosen or self._prefixes != (None, None)

    @property
    def _model_is_chosen(self) -> bool:
        chosen = {"encoder", "query_encoder"} & {*self._names, *self._own}
        return bool(chosen) or self.defaults.generator_encodes_questions

    def encoder(
        self, of_index: EncoderIdentity | None = None, folder: str | None = None
    ) -> Encoder:
        """The chosen encoder, or the profile's. `of_index` fills in what was not named."""
        if of_index is not None and not self._model_is_chosen:
            model = self._model_of(of_index, folder)
        elif "encoder" in self._own:
            model = self._own["encoder"]
        else:
            found = self._encoder_folder(of_index) if of_index else self._folder("encoder")
            model = self._load_encoder(found)
        return _prefixed(model, of_index, *self._prefixes)

    def encoder_of(self, identity: EncoderIdentity, folder: str | None = None) -> Encoder:
        """The encoder that an index names, from an exported folder that has it or else by name."""
        return _prefixed(self._model_of(identity, folder), identity)

    def named_encoder(
        self, name: str, query_encoder: str | None = None, of_index: EncoderIdentity | None = None
    ) -> Encoder:
        model = self._load_encoder(exported("encoder", name, self.notify, query_encoder))
        return _prefixed(model, of_index, *self._prefixes)

    def _model_of(self, identity: EncoderIdentity, folder: str | None) -> Encoder:
        if (loaded := self.loaded_encoder(identity.model)) is not None:
            return loaded
        if identity.fingerprint.startswith(SERVED_ENCODER):
            raise IncompatibleIndexError(
                f"The index was built with the model {identity.name!r} of an embeddings server, "
                "whose address it does not keep. Pass --encoder-endpoint URL and that "
                "--encoder-endpoint-model, or in Python `encoder=Endpoint(url, model)`."
            )
        if identity.fingerprint.startswith(OWN_ENCODER):
            raise IncompatibleIndexError(
                f"The index was built with the encoder object {identity.name!r}. Pass that to "
                "`Rag` as `encoder`."
            )
        for name in filter(None, (self._name("encoder"), folder)):
            if is_exported(name):
                found = exported("encoder", name, self.notify)
                if EncoderManifest.read(found).fingerprint == identity.model:
                    return self._load_encoder(found)
        return self.named_encoder(identity.name, identity.query_encoder, identity)

    def loaded_encoder(self, fingerprint: str) -> Encoder | None:
        loaded = (e for e in (self._own.get("encoder"), *self._encoders.values()) if e is not None)
        return next((each for each in loaded if each.identity.fingerprint == fingerprint), None)

    def exported_encoder(self, name: str | None) -> str | None:
        """The folder that `name`, or else the chosen encoder, stands for if it is exported.

        An index records it for all who query it, so it is never a trained one.
        """
        if not is_exported(name := name or self._name("encoder")):
            return None
        folder = exported("encoder", name, self.notify)
        return None if EncoderManifest.read(folder).trained else str(folder)

    def reranker(self) -> Reranker | None:
        with self._locks["reranker"]:
            if self._reranker is None and self._name("reranker") != NO_RERANKER:
                self._reranker = OnnxReranker(self._folder("reranker"), self.runtime)
            return self._reranker

    def reranker_name(self) -> str | None:
        return None if (reranker := self.reranker()) is None else reranker.name

    def generator(self) -> Generator:
        with self._locks["generator"]:
            self._generator = self._generator or Generator(
                self._load_generator(), "generator" in self._own
            )
            return self._generator

    def generator_for(self, asker: Asker | None) -> Generator:
        """Weights can repeat what they were trained on, whatever passages they are shown."""
        generator = self.generator()
        if generator.trained and not generator.trained.serves(asker, self._share_with):
            raise RestrictedGeneratorError(
                "The generator was trained on restricted passages, and answers only the user who "
                "trained it. The operator can allow others with --share-with."
            )
        return generator

    def checker(self) -> Checker | None:
        with self._locks["checker"]:
            if self._checker is None and self._name("checker") != NO_CHECKER:
                self._checker = OnnxChecker(self._folder("checker"), self.runtime)
            return self._checker

    def checker_for(self, asker: Asker | None) -> Checker | None:
        """The checker, which loads when it is first asked. Or else the generator, if it can."""
        if "checker" in self._own or self._name("checker") != NO_CHECKER:
            return _Deferred(lambda: cast(Checker, self.checker()))
        generator = self.generator_for(asker)
        checks = generator.can("claim") and isinstance(generator.model, Checker)
        return cast(Checker, generator.model) if checks else None

    def calibrations(self, of_index: Calibration | None = None) -> tuple[Calibration, ...]:
        """The calibrations that suit the reranker, in order of precedence."""
        known, reranker = (of_index, self.bundle.calibration, *SHIPPED), self.reranker_name()
        return tuple(each for each in known if each and each.reranker == reranker)

    def replaced(self, folders: Mapping[Role, Path], calibration: Calibration | None) -> "Models":
        """The same models, but for those in these exported folders, and a checker that is not."""
        exports = {role: str(folder) for role, folder in folders.items()}
        given = self._names | {"checker": NO_CHECKER} | self._own | exports
        given.pop("query_encoder", None)
        profile, prefixes = self.bundle.profile, self._prefixes
        other = Models(self.runtime, profile, None, None, self._share_with, prefixes, **given)
        other.bundle = replace(other.bundle, calibration=calibration)
        return other

    def export(self, out: Path) -> None:
        check_destination(out)
        self._refuse_own("exported")
        self.prefetch()
        write_bundle(out, self.bundle, self.folders(self._encoder_folder(None)))

    def check_trainable(self) -> None:
        if self.endpoint is not None:
            raise InputError("Training needs a local generator. Leave out the endpoint.")
        self._refuse_own("trained with")

    def trainable_generator(self, asker: Asker, learns: bool) -> OnnxGenerator:
        """The generator that scores training's answers, and that may learn from them."""
        model = self.generator_for(asker).model
        if not isinstance(model, OnnxGenerator):
            raise InputError(f"Training needs a generator that writes, which {model.name} is not.")
        if learns and not isinstance(model, Seq2SeqModel):
            raise InputError(
                f"Only T5 and BART generators can learn, and {model.name} is a chat model. "
                "Pass --learn encoder, which keeps it frozen."
            )
        return model

    def folders(self, encoder: Path) -> dict[Role, Path]:
        folders: dict[Role, Path] = {"encoder": encoder}
        if self._name("reranker") != NO_RERANKER:
            folders["reranker"] = self._folder("reranker")
        if self.endpoint is None:
            folders["generator"] = self._folder("generator")
        if "checker" not in self._own and self._name("checker") != NO_CHECKER:
            folders["checker"] = self._folder("checker")
        return folders

    def _refuse_own(self, action: str) -> None:
        if isinstance(self._own.get("encoder"), PrefixedEncoder):
            raise InputError(f"An embeddings server cannot be {action}. Name an --encoder instead.")
        if own := sorted(self._own.keys() - {"checker"}):
            raise InputError(f"Your own {own[0]} object cannot be {action}. Name a model instead.")

    def _load_generator(self) -> Reader | TokenModel:
        if "generator" in self._own:
            own: Reader | TokenModel = self._own["generator"]
            return own
        if self.endpoint:
            # Here, so that other generators do not pay for loading the HTTP client.
            from rag_opensearch.models.openai.generator import EndpointReader, PrefillEndpoint

            kind = PrefillEndpoint if self.endpoint.prefill else EndpointReader
            return kind(self.endpoint, self.notify)
        folder = self._folder("generator")
        if (name := read_manifest(folder, "generator")["kind"]) not in GENERATORS:
            raise ModelError(
                f"{folder} holds a generator of the kind {name!r}, and this release loads "
                f"{', '.join(GENERATORS)}. Upgrade rag-opensearch."
            )
        return GENERATORS[name](folder, self.runtime)

    def _load_encoder(self, folder: Path) -> Encoder:
        if (encoder := self._encoders.get(folder)) is not None:
            return encoder
        with self._locks["encoder"]:
            encoder = self._encoders.get(folder) or OnnxEncoder(self._in_use(folder), self.runtime)
            # Replaced whole, so that questions read it without waiting for a load.
            loaded = [*(self._encoders | {folder: encoder}).items()]
            self._encoders = dict(loaded[-self.kept_encoders :])
            return encoder

    def _name(self, role: Role) -> str:
        return self._names.get(role, getattr(self.defaults, role))

    def _folder(self, role: Role) -> Path:
        if fetch := self._fetches.get(role):
            self._fetches[role] = None  # After a failure, the next call tries again.
            fetch.result()
        return self._in_use(self._exported(role))

    def _in_use(self, folder: Path) -> Path:
        """Some graphs are read only later, so an open file tells `cache clear` to keep them."""
        if folder not in self._used:
            self._used.add(folder)
            with suppress(OSError):  # Whoever reads the folder says what is wrong with it.
                weakref.finalize(self, os.close, os.open(folder / MANIFEST, os.O_RDONLY))
        return folder

    def _exported(self, role: Role) -> Path:
        if role == "encoder":
            return self._encoder_folder(None)
        return exported(role, self._name(role), self.notify)

    def _encoder_folder(self, of_index: EncoderIdentity | None) -> Path:
        name, partner = self._name("encoder"), None
        if self.defaults.generator_encodes_questions:
            partner = None if is_exported(name) else self._name("generator")
        elif of_index is not None and "encoder" not in self._names:
            name, partner = of_index.name, of_index.query_encoder
        partner = self._names.get("query_encoder", partner)
        return exported("encoder", name, self.notify, partner)


def _prefixed(model: Encoder, of_index: EncoderIdentity | None, *chosen: str | None) -> Encoder:
    return model.for_index(of_index, *chosen) if isinstance(model, PrefixedEncoder) else model
