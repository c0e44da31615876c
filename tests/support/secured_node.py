"""OpenSearch 2.19.1 with the security plugin and ours, in a home of its own."""

import hashlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import trustme
from opensearchpy import OpenSearch, exceptions

from rag_opensearch.local.folders import default_folders, unprivileged_account
from rag_opensearch.local.install import ensure_installed, fetch_plugin
from rag_opensearch.local.plugin import plugin_zip

VERSION = "2.19.1"
SHA256 = "94a04f12ac6033902209fac1e4e512618d45beee604bbf0e42c3ed79c55220cf"
PLUGIN_SECRET = "the-secret-of-the-secured-tests-0123456789"
SETTINGS = {
    "discovery.type": "single-node",
    "network.host": "127.0.0.1",
    "transport.port": 0,
    "node.attr.zone": "a",
    "cluster.routing.allocation.disk.threshold_enabled": False,
    "plugins.security.ssl.transport.pemcert_filepath": "node.pem",
    "plugins.security.ssl.transport.pemkey_filepath": "node.key",
    "plugins.security.ssl.transport.pemtrustedcas_filepath": "ca.pem",
    "plugins.security.allow_default_init_securityindex": True,
    "plugins.security.restapi.roles_enabled": ["all_access"],
    "plugins.security.password.hashing.bcrypt.rounds": 4,
}


@contextmanager
def secured_node(service_url, java_options=()):
    """The node's URL, with its administrator's name and password."""
    installation = ensure_installed(default_folders()[1], print, VERSION)
    # Not pytest's tmp_path: under root the node runs as `nobody`, who cannot enter that.
    with tempfile.TemporaryDirectory(prefix="rag-opensearch-test-") as folder:
        home, password, port = Path(folder), secrets.token_hex(16), free_port()
        install(installation, home)
        configure(installation, home, password, {"http.port": port, "rag.service.url": service_url})
        with (
            (home / "node.log").open("wb") as log,
            launch(installation, home, log, java_options) as process,
        ):
            try:
                url = f"http://admin:{password}@127.0.0.1:{port}"
                wait_for(url, process, home / "node.log")
                yield url
            finally:
                process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def security_zip(installation):
    archive = installation.prefix.parent / f"opensearch-security-{VERSION}.0.zip"
    if not archive.exists():
        with tempfile.TemporaryDirectory(dir=archive.parent) as work:
            log = archive.with_suffix(".log")
            fetch_plugin(installation, "opensearch-security", Path(work), log).rename(archive)
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == SHA256, f"Delete {archive}."
    return archive


def install(installation, home):
    programs, plugins = installation.opensearch_home, home / "plugins"
    for name in ("bin", "lib", "modules"):
        (home / name).symlink_to(programs / name)
    shutil.copytree(programs / "plugins" / "opensearch-knn", plugins / "opensearch-knn")
    archives = {"opensearch-security": security_zip(installation), "rag": plugin_zip(VERSION)}
    for name, archive in archives.items():
        with zipfile.ZipFile(archive) as plugin:
            plugin.extractall(plugins / name)


def configure(installation, home, password, settings):
    config = home / "config"
    security = config / "opensearch-security"
    shutil.copytree(home / "plugins" / "opensearch-security" / "config", security)
    # The plugin insists on TLS between nodes, even where there is only one.
    authority = trustme.CA(key_type=trustme.KeyType.RSA)
    certificate = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    authority.cert_pem.write_to_path(config / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(config / "node.pem")
    certificate.private_key_pem.write_to_path(config / "node.key")
    # JSON is YAML.
    (config / "opensearch.yml").write_text(json.dumps(SETTINGS | settings))
    shutil.copy(installation.opensearch_home / "config" / "log4j2.properties", config)

    def tool(*arguments, **more):
        command = [*java(installation, home), "-cp", "lib/*:lib/tools/keystore-cli/*", *arguments]
        return subprocess.run(command, cwd=home, check=True, capture_output=True, **more).stdout

    keystore = "org.opensearch.common.settings.KeyStoreCli"
    tool(keystore, "add", "--stdin", "--force", "rag.service.secret", input=PLUGIN_SECRET.encode())
    hasher = ["-cp", "lib/*:plugins/opensearch-security/*", "org.opensearch.security.tools.Hasher"]
    hashed = tool(*hasher, "-a", "BCrypt", "-r", "4", "-p", password).split()[-1].decode()
    admin = {"hash": hashed, "backend_roles": ["admin"]}
    users = {"_meta": {"type": "internalusers", "config_version": 2}, "admin": admin}
    (security / "internal_users.yml").write_text(json.dumps(users))


def java(installation, home):
    return [
        installation.java_home / "bin" / "java",
        "-XX:TieredStopAtLevel=1",
        f"-Dopensearch.path.home={home}",
        f"-Dopensearch.path.conf={home / 'config'}",
        "-Dopensearch.distribution.type=tar",
    ]


def launch(installation, home, log, java_options=()):
    identity = {}
    (home / "tmp").mkdir()
    if account := unprivileged_account():
        identity = {"user": account.uid, "group": account.gid, "extra_groups": []}
        for path in (home, *home.rglob("*")):
            os.chown(path, account.uid, account.gid, follow_symlinks=False)
    options = ["-Xmx512m", f"-Djava.io.tmpdir={home / 'tmp'}", "-Dlog4j2.disable.jmx=true"]
    command = [
        *java(installation, home),
        *options,
        *java_options,
        *installation.release.jvm_options,
    ]
    return subprocess.Popen(
        [*command, "-cp", "lib/*", "org.opensearch.bootstrap.OpenSearch"],
        cwd=home,
        env={"PATH": os.defpath, "LC_ALL": "C.UTF-8"},
        stdout=log,
        stderr=log,
        **identity,
    )


def wait_for(url, process, log):
    deadline = time.monotonic() + 300
    with closing(OpenSearch(url, max_retries=0)) as client:
        while process.poll() is None and time.monotonic() < deadline:
            try:
                client.security.get_role(role="all_access")
            except exceptions.TransportError:
                time.sleep(0.5)
            else:
                return
    raise AssertionError(f"The secured node did not start:\n{log.read_text()[-5000:]}")
