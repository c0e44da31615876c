"""Reaching a cluster: real TLS and real credentials, in front of a real OpenSearch."""

import json
import logging
import os
import socket
import ssl
import sys
import threading
import traceback
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import quote

import pytest
import trustme

from rag_opensearch.errors import ClusterError, InputError, RagError
from rag_opensearch.settings import Connection, connection_from_environment
from rag_opensearch.store import bulk, failures
from rag_opensearch.store import cluster as cluster_module
from rag_opensearch.store.cluster import Cluster, parse_endpoint, parse_endpoints
from rag_opensearch.store.reads import search_whole
from tests.support.tls_proxy import forward, has_valid_signature, serving

PASSWORD = "hunter2/@:#?% é€"
BASIC = b64encode(f"alice:{PASSWORD}".encode()).decode()
AWS = {
    "AWS_ACCESS_KEY_ID": "AKIDEXAMPLE",
    "AWS_SECRET_ACCESS_KEY": "hunter2-secret-key",
    "AWS_SESSION_TOKEN": "hunter2-session-token",
}
JSON = "application/json"


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return tmp_path / "ca.pem"


def server_context(authority, name="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return context


@pytest.fixture
def password_door(authority, opensearch_url):
    def respond(request):
        if request.headers["authorization"] != f"Basic {BASIC}":
            return 401, "text/plain", b"Unauthorized"
        return forward(request, opensearch_url)

    with serving(respond, server_context(authority)) as url:
        yield url


@pytest.fixture
def certificate_door(authority, opensearch_url):
    context = server_context(authority)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    with serving(lambda request: forward(request, opensearch_url), context) as url:
        yield url


@pytest.fixture
def aws_door(authority, opensearch_url, tmp_path, monkeypatch):
    """Also leaves botocore the fake credentials and nowhere else to look."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    for name, value in (AWS | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)

    def respond(request):
        if has_valid_signature(request, "AKIDEXAMPLE", AWS["AWS_SECRET_ACCESS_KEY"], "eu-west-1"):
            return forward(request, opensearch_url)
        # AWS quotes the signed headers back, the session token among them.
        return 403, JSON, json.dumps({"message": str(request.headers)}).encode()

    with serving(respond, server_context(authority)) as url:
        yield url


@pytest.fixture(autouse=True)
def no_secret_is_ever_logged_or_printed(caplog, capfd):
    caplog.set_level(logging.DEBUG)
    yield
    logged = [logging.Formatter().format(record) for record in caplog.get_records("call")]
    for secret in ("hunter2", BASIC, "confidential text"):
        assert secret not in "\n".join(logged)
    assert not [r for r in caplog.get_records("call") if r.levelno >= logging.WARNING]
    assert capfd.readouterr().err == ""


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(failures, "FIRST_PAUSE", 0)


def write_and_read(url, connection, index):
    with closing(Cluster(url, connection)) as cluster, cluster.translating("write and read"):
        document = {"text": "confidential text é"}
        cluster.client.index(index=index, id="a b/ç", body=document, refresh=True)
        reply = cluster.client.search(index=index, body={"query": {"match_all": {}}}, size=5)
        assert "hunter2" not in repr(cluster) + cluster.address + repr(connection)
    return [hit["_id"] for hit in reply["hits"]["hits"]]


def failure(url, request=lambda client: client.info(), **connection):
    """The message of the error that a request ends in. Its traceback shows no other error."""
    with (
        pytest.raises(RagError) as raised,
        closing(Cluster(url, Connection(**connection))) as cluster,
        cluster.translating("do it"),
    ):
        request(cluster.client)
    error = raised.value
    assert error.__cause__ is None
    assert error.__context__ is None or error.__suppress_context__
    assert "hunter2" not in "".join(traceback.format_exception_only(error))
    return str(error)


def test_a_password_signs_in(password_door, ca_file, index_name):
    connection = Connection(username="alice", password=PASSWORD, ca_file=ca_file)
    assert write_and_read(password_door, connection, index_name) == ["a b/ç"]


def test_a_percent_encoded_password_in_the_url_signs_in(password_door, ca_file, index_name):
    url = password_door.replace("//", f"//alice:{quote(PASSWORD, safe='')}@")
    assert write_and_read(url, Connection(ca_file=ca_file), index_name) == ["a b/ç"]
    assert Cluster(url).address == password_door


@pytest.mark.parametrize("credentials", ["", "alice:hunter2-wrong@"])
def test_a_wrong_or_missing_password_says_what_to_set(password_door, ca_file, credentials):
    message = failure(password_door.replace("//", f"//{credentials}"), ca_file=ca_file)
    assert "401" in message
    assert "RAG_OPENSEARCH_PASSWORD" in message


def test_an_unknown_authority_is_refused(password_door):
    message = failure(password_door, username="alice", password=PASSWORD)
    assert "could not be verified" in message
    assert "RAG_OPENSEARCH_CA_FILE" in message


def test_a_certificate_for_another_host_is_refused_before_anything_is_sent(authority, ca_file):
    requests = []
    with serving(requests.append, server_context(authority, "elsewhere.test")) as url:
        assert "mismatch" in failure(url, ca_file=ca_file, username="alice", password=PASSWORD)
    assert not requests


def test_ssl_cert_file_is_trusted(password_door, ca_file, index_name, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
    assert write_and_read(password_door, Connection("alice", PASSWORD), index_name) == ["a b/ç"]


def test_a_client_certificate_signs_in(certificate_door, authority, ca_file, tmp_path, index_name):
    identity = authority.issue_cert("client.test")
    cert, key = tmp_path / "client.pem", tmp_path / "client.key"
    identity.cert_chain_pems[0].write_to_path(cert)
    identity.private_key_pem.write_to_path(key)
    connection = Connection(ca_file=ca_file, client_cert=cert, client_key=key)
    assert write_and_read(certificate_door, connection, index_name) == ["a b/ç"]


def test_a_missing_client_certificate_is_named(certificate_door, ca_file):
    assert "client certificate" in failure(certificate_door, ca_file=ca_file)


def test_sigv4_signs_the_path_query_and_body(aws_door, ca_file, index_name):
    connection = Connection(aws_region="eu-west-1", ca_file=ca_file)
    assert write_and_read(aws_door, connection, index_name) == ["a b/ç"]


def test_a_refused_signature_does_not_echo_the_token(aws_door, ca_file):
    assert "403" in failure(aws_door, aws_region="us-east-1", ca_file=ca_file)


def test_missing_aws_credentials_say_where_to_put_them(aws_door, ca_file, monkeypatch):
    for name in AWS:
        monkeypatch.delenv(name)
    assert "AWS_PROFILE" in failure(aws_door, aws_region="eu-west-1", ca_file=ca_file)


def test_an_unknown_aws_profile_is_a_clear_error(aws_door, ca_file, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "absent")
    assert "ProfileNotFound" in failure(aws_door, aws_region="eu-west-1", ca_file=ca_file)


def test_missing_botocore_names_the_extra(aws_door, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    assert "[aws]" in failure(aws_door, aws_region="eu-west-1")


def test_a_path_prefix_is_kept(opensearch_url, index_name):
    with serving(lambda request: forward(request, opensearch_url, "/search/v1")) as url:
        assert write_and_read(f"{url}/search/v1/", Connection(), index_name) == ["a b/ç"]


@pytest.mark.parametrize(
    ("url", "host", "port"),
    [
        ("http://example.test", "example.test", 80),
        ("https://example.test/", "example.test", 443),
        ("https://alice:p@ss@example.test:9200", "example.test", 9200),
        (" http://[::1]:9200\n", "::1", 9200),
    ],
)
def test_a_url_gives_its_host_and_port(url, host, port):
    endpoint = parse_endpoint(url)
    assert (endpoint.host, endpoint.port) == (host, port)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "example.test:9200",
        "alice:hunter2@example.test",
        "ftp://alice:hunter2@example.test",
        "https://alice:hunter2",
        "https://alice:hunter2/x@example.test",
        "https://alice:12/hunter2@example.test",
        "https://alice:12#hunter2@example.test",
        "https://alice:12?hunter2@example.test",
        "https://alice:[hunter2@example.test",
        "https://alice:hunter2@example.test:99999",
        "https://exa mple.test",
        "https://one.test,two.test",
        "https://one.test:9200,two.test:9200",
        "https://one.test,",
        "https://one.test,https://alice:hunter2",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    assert "Percent-encode" in failure(url, request=None)


@pytest.mark.parametrize(
    ("url", "connection", "remedy"),
    [
        ("https://example.test", {"username": "alice"}, "both a user name and a password"),
        ("https://example.test", {"password": PASSWORD}, "both a user name and a password"),
        ("https://bob:hunter2@example.test", {"username": "alice"}, "different users"),
        ("https://bob:hunter2@example.test", {"aws_region": "eu-west-1"}, "one way to sign in"),
        ("https://example.test", {"ca_file": "absent.pem"}, "No such file"),
        ("https://example.test", {"ca_file": __file__}, "PEM"),
        ("https://example.test", {"client_cert": __file__}, "PEM"),
        ("https://example.test", {"client_key": "key.pem"}, "Set both"),
        ("http://example.test", {"ca_file": "ca.pem"}, "https://"),
        ("https://one.test,http://two.test", {}, "one scheme"),
        ("http://example.test", {"timeout": 0}, "above 0"),
        ("http://example.test", {"timeout": float("nan")}, "above 0"),
        ("http://example.test", {"timeout": "5"}, "number of seconds"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_request(url, connection, remedy):
    assert remedy in failure(url, request=None, **connection)


def test_the_environment_gives_every_setting(monkeypatch):
    assert connection_from_environment() == Connection()
    names = ["username", "password", "ca_file", "client_cert", "client_key", "aws_region"]
    for name in names:
        monkeypatch.setenv(f"RAG_OPENSEARCH_{name.upper()}", f"the {name}")
    monkeypatch.setenv("RAG_OPENSEARCH_TIMEOUT", "2.5")
    expected = Connection(**{name: f"the {name}" for name in names}, timeout=2.5)
    assert connection_from_environment() == expected


def test_a_time_out_that_is_no_number_names_its_variable(monkeypatch):
    monkeypatch.setenv("RAG_OPENSEARCH_TIMEOUT", "soon")
    with pytest.raises(InputError, match="RAG_OPENSEARCH_TIMEOUT"):
        connection_from_environment()


def test_an_unreachable_cluster_is_named_without_its_password():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        location = f"127.0.0.1:{refusing.getsockname()[1]}"
        message = failure(f"http://alice:hunter2@{location}")
    assert f"cannot reach OpenSearch at http://{location}" in message


def test_the_wrong_scheme_is_pointed_out(password_door, opensearch_url):
    assert "https://" in failure(password_door.replace("https", "http"))
    assert "write http://" in failure(opensearch_url.replace("http", "https"))


def write(client):
    client.bulk(body='{"index": {"_index": "a"}}\n{"text": "confidential text"}\n')


def test_a_write_that_times_out_is_sent_once():
    requests, release = [], threading.Event()

    def stall(request):
        requests.append(request)
        release.wait()

    with serving(stall) as url:
        message = failure(url, write, timeout=0.5)
        release.set()
    assert "RAG_OPENSEARCH_TIMEOUT" in message
    assert len(requests) == 1


@pytest.mark.parametrize("reply", [None, (504, "text/html", b"Gateway Timeout")])
def test_a_write_whose_reply_is_lost_is_sent_once(reply):
    requests = []
    with serving(lambda request: requests.append(request) or reply) as url:
        failure(url, write)
    assert len(requests) == 1


def test_a_read_survives_one_dropped_connection():
    replies = iter([None, (200, JSON, b'{"took": 1}')])
    with serving(lambda request: next(replies)) as url, closing(Cluster(url)) as cluster:
        assert cluster.client.search(index="a", body={}) == {"took": 1}


def test_32_threads_are_served_at_once_and_keep_their_connections():
    together, ports = threading.Barrier(32), set()

    def respond(request):
        ports.add(request.client_address[1])
        together.wait(timeout=60)
        return 200, JSON, request.body

    with serving(respond) as url, closing(Cluster(url)) as cluster, ThreadPoolExecutor(32) as pool:
        for _ in range(2):
            bodies = [{"size": number} for number in range(32)]
            assert list(pool.map(lambda body: cluster.client.search(body=body), bodies)) == bodies
    assert len(ports) == 32


def refusal(kind):
    return json.dumps({"error": {"type": kind, "reason": "why " * 500}}).encode()


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ((403, JSON, refusal("security_exception")), "does not permit"),
        ((429, JSON, refusal("rejected_execution_exception")), "overloaded"),
        ((413, "text/plain", b""), "too large"),
        ((503, "text/html", b"<h1>Down</h1>"), "unavailable"),
        ((500, JSON, b'{"error": {"root_cause": ["odd"]}}'), "HTTP 500"),
        ((500, JSON, b'["odd"]'), "not OpenSearch"),
        ((500, JSON, b"{broken"), "not OpenSearch"),
        ((200, "text/html", b"<h1>Welcome</h1>"), "not OpenSearch"),
        ((200, "text/plain", b"Welcome"), "not OpenSearch"),
        ((200, JSON, b"{broken"), "not OpenSearch"),
        ((302, "text/html", b""), "not OpenSearch"),
        ((404, "text/html", b"<h1>Not found</h1>"), "not OpenSearch"),
    ],
)
def test_each_refusal_is_explained_briefly(reply, expected):
    with serving(lambda request: reply) as url:
        message = failure(url)
    assert expected in message
    assert len(message) < 600


def test_a_read_only_index_is_told_from_a_lack_of_permission(opensearch_url, index_name):
    def write_when_blocked(client):
        client.indices.create(index=index_name, body={"settings": {"index.blocks.write": True}})
        client.index(index=index_name, body={"text": "confidential text"})

    assert "read-only" in failure(opensearch_url, write_when_blocked)


def test_any_other_error_carries_the_action_and_opensearchs_type_and_reason(opensearch_url):
    with closing(Cluster(opensearch_url)) as cluster:
        expected = r"^Could not search: .*parsing_exception: unknown query \[nonsense\]"
        with pytest.raises(ClusterError, match=expected), cluster.translating("search"):
            cluster.client.search(body={"query": {"nonsense": {}}})


def test_commas_separate_nodes_but_stay_in_a_password_or_a_path():
    first, second = parse_endpoints("http://alice:a,b@one.test/x,y , HTTP://two.test:9200")
    assert (first.password, first.prefix, second.address) == ("a,b", "/x,y", "http://two.test:9200")


@contextmanager
def dead_node():
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{refusing.getsockname()[1]}"


@contextmanager
def scripted(*replies):
    """A node that gives these replies, then the last for good. Yields its URL and requests."""
    requests = []

    def respond(request):
        requests.append(request.path)
        reply = replies[min(len(requests), len(replies)) - 1]
        return reply and (reply[0], JSON, json.dumps(reply[1]).encode())

    with serving(respond) as url:
        yield url, requests


FINE = (200, {"took": 1})


def test_a_write_passes_over_nodes_that_cannot_be_reached(opensearch_url, index_name):
    with dead_node() as one, dead_node() as two:
        urls = f"{one},{two},{opensearch_url}"
        assert write_and_read(urls, Connection(), index_name) == ["a b/ç"]
        assert f"cannot reach OpenSearch at {one},{two}" in failure(f"{one},{two}", write)


def test_a_write_whose_reply_is_lost_goes_to_no_other_node_but_the_next_request_does():
    with (
        scripted(None) as (one, lost),
        scripted(FINE) as (two, served),
        closing(Cluster(f"{one},{two}")) as cluster,
    ):
        expected = f"{one} closed the connection.*may still take effect"
        with pytest.raises(ClusterError, match=expected), cluster.translating("write"):
            write(cluster.client)
        assert not served
        write(cluster.client)
    assert (len(lost), len(served)) == (1, 1)


@pytest.mark.parametrize("reply", [None, (503, {}), (429, {})])
def test_reads_leave_a_failing_node_and_stay_with_the_next(reply):
    with (
        scripted(reply) as (one, failed),
        scripted(FINE) as (two, served),
        closing(Cluster(f"{one},{two}")) as cluster,
    ):
        assert [cluster.client.search(body={}) for _ in range(3)] == [FINE[1]] * 3
    assert (len(failed), len(served)) == (1, 3)


def test_a_read_that_times_out_is_tried_on_one_more_node():
    requests, release = [], threading.Event()

    def stall(request):
        requests.append(request)
        release.wait()

    with serving(stall) as one, serving(stall) as two, scripted(FINE) as (three, _):
        assert f"{two} did not answer in time" in failure(f"{one},{two},{three}", timeout=0.5)
        with closing(Cluster(f"{one},{three}", Connection(timeout=1))) as cluster:
            assert cluster.client.info() == FINE[1]
        release.set()
    assert len(requests) == 3


def error(kind, reason="", **more):
    return {"error": {"type": kind, "reason": reason, **more}}


def failed_shard(kind):
    return error("search_phase_execution_exception", failed_shards=[{"reason": {"type": kind}}])


DISK_BLOCK = error("cluster_block_exception", "blocked by: [TOO_MANY_REQUESTS/12/disk usage]")
NO_MANAGER = error("cluster_block_exception", "blocked by: [SERVICE_UNAVAILABLE/2/no manager]")
NODE_GONE = error("node_disconnected_exception")
READS = {
    "search": lambda client: client.search(body={}),
    "msearch": lambda client: client.msearch(body=[{}, {}]),
    "mget": lambda client: client.mget(body={"ids": ["a"]}),
    "refresh": lambda client: client.indices.refresh(),
    "mapping": lambda client: client.indices.get_mapping(),
}


@pytest.mark.parametrize(
    ("read", "reply"),
    [
        ("search", (429, error("rejected_execution_exception"))),
        ("search", (500, failed_shard("node_not_connected_exception"))),
        ("search", (404, failed_shard("search_context_missing_exception"))),
        ("search", (404, failed_shard("index_not_found_exception"))),
        ("msearch", (200, {"responses": [FINE[1], {**error("any"), "status": 503}]})),
        ("mget", (200, {"docs": [{"found": False}, NODE_GONE]})),
        ("mget", (200, {"docs": [NO_MANAGER]})),
        ("refresh", (200, {"_shards": {"failures": [{"reason": NODE_GONE["error"]}]}})),
        ("mapping", (503, error("cluster_manager_not_discovered_exception"))),
    ],
)
def test_a_read_outlasts_a_passing_failure(read, reply):
    with scripted(reply, reply, FINE) as (url, _), closing(Cluster(url)) as cluster:
        assert READS[read](cluster.client) == FINE[1]


@pytest.mark.parametrize(
    "reply",
    [
        (429, DISK_BLOCK),
        (403, error("security_exception")),
        (404, error("index_not_found_exception")),
        (400, failed_shard("query_shard_exception")),
        (503, failed_shard("too_many_buckets_exception")),
    ],
)
def test_a_block_or_a_refusal_is_reported_at_once(reply):
    with scripted(reply, FINE) as (url, _):
        assert f"HTTP {reply[0]}" in failure(url, READS["search"])


def test_a_disk_block_on_a_whole_bulk_is_not_taken_for_load():
    with scripted((429, DISK_BLOCK)) as (url, requests), closing(Cluster(url)) as cluster:
        with pytest.raises(ClusterError, match="disk"):
            bulk.send(cluster, "a", "a", [bulk.operation("delete", {"_id": "1"})])
        assert len(requests) == 1


@pytest.mark.parametrize(("patience", "tries"), [(600, failures.ATTEMPTS), (-1, 1)])
@pytest.mark.parametrize("status", [200, 404])
def test_a_shard_that_stays_away_is_neither_left_out_nor_taken_for_no_index(
    monkeypatch, patience, tries, status
):
    monkeypatch.setattr(cluster_module, "PATIENCE_SECONDS", patience)
    shards = {
        "total": 2,
        "successful": 1,
        "failed": 1,
        "failures": [{"reason": NODE_GONE["error"]}],
    }
    partial = {"timed_out": False, "_shards": shards}
    reply = status, partial if status == 200 else failed_shard("shard_not_found_exception")
    with scripted(reply) as (url, requests), closing(Cluster(url)) as cluster:
        with pytest.raises(ClusterError, match="Could not search"):
            search_whole(cluster, "a", "a", {}, "search")
        assert len(requests) == tries
