"""This machine's certificate authorities, in a form that Java reads.

The conda JDK trusts only the public ones, so behind a company's proxy Maven would fail where
pip works.
"""

import hashlib
import ssl
import struct
from contextlib import suppress
from pathlib import Path
from typing import Final

PASSWORD: Final = "changeit"
"""Java's customary one. It guards nothing here: the store holds only public certificates."""


def trusted_certificates(public_bundle: Path) -> list[bytes]:
    """Those of the bundle, and those of SSL_CERT_FILE and SSL_CERT_DIR or the system."""
    context = ssl.create_default_context()
    context.load_verify_locations(public_bundle)
    # OpenSSL reads its folder of hashed names only on demand.
    if folder := ssl.get_default_verify_paths().capath:
        for file in Path(folder).glob("*.[0-9]"):
            with suppress(OSError):
                context.load_verify_locations(file)
    return context.get_ca_certs(binary_form=True)


def java_keystore(certificates: list[bytes]) -> bytes:
    """A JKS file of DER certificates. `keytool` would start one JVM for each."""

    def text(value: str) -> bytes:
        return struct.pack(">H", len(value)) + value.encode()

    magic, version, trusted_entry = 0xFEEDFEED, 2, 2
    store = struct.pack(">III", magic, version, len(certificates))
    for number, der in enumerate(certificates):
        store += struct.pack(">I", trusted_entry) + text(f"ca{number}") + struct.pack(">Q", 0)
        store += text("X.509") + struct.pack(">I", len(der)) + der
    salted = PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite" + store
    return store + hashlib.sha1(salted, usedforsecurity=False).digest()
