"""A cluster that wants the same number of copies in each zone, under the least privileges."""

import pytest

from rag_opensearch import IndexSettings
from rag_opensearch.errors import ClusterError
from tests.support.doctor import Patient
from tests.support.store import ANN

pytestmark = pytest.mark.slow

AWARENESS = "cluster.routing.allocation.awareness"


@pytest.fixture
def force_zones(security):
    def force(zones):
        settings = {"attributes": "zone", "balance": True, "force.zone.values": zones}
        persistent = {f"{AWARENESS}.{key}": zones and value for key, value in settings.items()}
        security.client.cluster.put_settings(body={"persistent": persistent})

    yield force
    force(None)


def replicas(security):
    """Each index's range, else its fixed number."""
    found = security.client.indices.get_settings(index="handbook~*").values()
    chosen = [each["settings"]["index"] for each in found]
    return sorted(
        each["number_of_replicas"]
        if each.get("auto_expand_replicas", "false") == "false"
        else each["auto_expand_replicas"]
        for each in chosen
    )


@pytest.mark.parametrize(("zones", "expected"), [("a,b", "0-1"), ("a,b,c", "0-2")])
def test_by_default_there_is_a_copy_for_each_zone(security, force_zones, zones, expected):
    force_zones(zones)
    site = Patient(security.url_of("operator"), "handbook").fill()
    assert replicas(security) == [expected] * 2
    assert site.doctor().faults == {}


def test_an_attached_index_keeps_to_the_zones_through_a_reindex_and_back(security, force_zones):
    security.site().create_source().put("a")
    force_zones("a,b,c")
    site = security.site("operator").attach()
    site.sync()
    assert replicas(security) == ["0-2"] * 3

    with pytest.raises(ClusterError, match=r"3 zones.* Pass --replicas 2"):
        site.reindex("hash", settings=IndexSettings(replicas=1))
    site.reindex("hash", settings=IndexSettings(replicas=2))
    assert replicas(security) == ["0-2", "2", "2", "2"]
    site.rollback()
    assert replicas(security) == ["0-2", "0-2", "0-2", "2"]
    assert site.ids(ANN) == {"a"}
