"""Installing OpenSearch, when that fails or goes through a proxy."""

import hashlib
import socket
import ssl
import subprocess
from dataclasses import replace

import pytest
import trustme

from rag_opensearch.errors import LocalNodeError
from rag_opensearch.local import install


def test_an_offline_install_fails_clearly_and_clears_a_killed_one(folder, monkeypatch):
    (folder / "unfinished-killed" / "prefix" / "bin").mkdir(parents=True)
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        proxy = f"http://user:hunter2@127.0.0.1:{refusing.getsockname()[1]}"
        for name in ("HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(name, proxy)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(LocalNodeError, match="Could not fetch OpenSearch") as raised:
            install.ensure_installed(folder, print)
    assert "hunter2" not in str(raised.value)
    assert [path.name for path in folder.iterdir() if path.is_dir()] == [install.DOWNLOADS]


def test_a_plugin_with_another_checksum_is_not_unpacked(installation, tmp_path):
    archive = tmp_path / "opensearch-knn.zip"
    archive.write_bytes(b"not the pinned build")
    with pytest.raises(LocalNodeError, match=installation.release.knn_sha256):
        install.unpack_knn(archive, replace(installation, prefix=tmp_path))
    assert list(tmp_path.iterdir()) == [archive]


def test_maven_is_given_the_authority_that_ssl_cert_file_names(installation, tmp_path, monkeypatch):
    authority = trustme.CA().cert_pem
    authority.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    certificates = install.trusted_certificates(installation.prefix / "ssl" / "cacert.pem")
    (tmp_path / "trust.jks").write_bytes(install.java_keystore(certificates))

    keytool = [installation.java_home / "bin" / "keytool", "-list", "-keystore", "trust.jks"]
    listing = subprocess.check_output(
        [*keytool, "-storepass", install.TRUSTSTORE_PASSWORD], cwd=tmp_path, text=True
    )
    der = ssl.PEM_cert_to_DER_cert(authority.bytes().decode())
    assert hashlib.sha256(der).digest().hex(":").upper() in listing
