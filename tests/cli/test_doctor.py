from contextlib import closing

from rag_opensearch.store import Cluster


def test_a_healthy_index_exits_with_0_and_has_its_real_vectors_checked(handbook):
    report = handbook.json("doctor")
    assert (report["index"], report["healthy"]) == (handbook.index, True)
    assert {each["level"] for each in report["findings"]} == {"ok"}
    assert set(report["findings"][0]) == {"check", "level", "found", "remedy", "fixed"}


def test_an_error_gives_status_1_with_its_remedy_until_it_is_fixed(cli, tmp_path):
    assert "There is no index" in " ".join(cli("doctor", status=1).stdout.split())
    (file := tmp_path / "leave.txt").write_text("Parental leave lasts 26 weeks.")
    cli("ingest", file, "--public")
    with closing(Cluster(cli.url)) as cluster:
        cluster.client.indices.delete_alias(index=f"{cli.index}~records~*", name="*~alias")
    assert "Remedy: `doctor --fix` adds it." in cli("doctor", status=1).stdout
    assert "Fixed: 1" in cli("doctor", "--fix").stdout
