"""Accounts with the roles of docs/cluster.md, and rules that limit them."""

import re
from pathlib import Path

import yaml

from rag_opensearch.store import Cluster
from tests.support.operations import Attached

PAGE = (Path(__file__).parents[2] / "docs" / "cluster.md").read_text()
ROLES = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
PASSWORD = "Only-for-these-7-tests"
SEARCH = "indices:data/read/search*"
ACCOUNTS = {
    "reader": ["rag_reader"],
    # Any account on a cluster that keeps the plugin's sample mapping of `own_index`.
    "usual_reader": ["rag_reader", "own_index"],
    "writer": ["rag_reader", "rag_writer"],
    "syncer": ["rag_reader", "rag_writer", "rag_sync"],
    "operator": [*ROLES],
    "visitor": [],
}
DENY_FIELDS = ["acl.deny", "acl.banned"]
RULES = {
    # Even a rule that hides nothing stops `_mget` being realtime.
    "dls": {"dls": '{"match_all": {}}'},
    "fls": {"fls": [f"~{field}" for field in DENY_FIELDS]},
    "masking": {"masked_fields": DENY_FIELDS},
}


class Security:
    """Every account also holds the role `extra`, which a test may fill."""

    def __init__(self, url):
        self.url, self.client = url, Cluster(url).client
        self._users = set()
        self.client.security.create_role_mapping(role="own_index", body={"users": ["nobody"]})
        for name, role in ROLES.items():
            self.client.security.create_role(role=name, body=role)
        self.grant()
        for name, roles in ACCOUNTS.items():
            body = {"password": PASSWORD, "opendistro_security_roles": [*roles, "extra"]}
            self.client.security.create_user(username=name, body=body)

    def url_of(self, account):
        return re.sub("//.*@", f"//{account}:{PASSWORD}@", self.url)

    def grant(self, *index_permissions, cluster=(), role="extra"):
        body = {"cluster_permissions": cluster, "index_permissions": index_permissions}
        self.client.security.create_role(role=role, body=body)

    def limit(self, pattern, rule, role="extra"):
        self.grant({"index_patterns": [pattern], "allowed_actions": [], **rule}, role=role)

    def user(self, name, *patterns, backend_roles=(), attributes=None, **rules):
        """An end user, whose only role lets them search `patterns` under `rules`."""
        entry = {"index_patterns": patterns or ["articles"], "allowed_actions": [SEARCH], **rules}
        self.grant(entry, role=f"of_{name}")
        body = {"password": PASSWORD, "opendistro_security_roles": [f"of_{name}"]}
        body |= {"backend_roles": backend_roles, "attributes": attributes or {}}
        self.client.security.create_user(username=name, body=body)
        self._users.add(name)

    def site(self, account=None):
        """A client of `handbook`, whose source is `articles`. By default the administrator's."""
        site = Attached(self.url_of(account) if account else self.url, "handbook")
        site.source = "articles"
        return site

    def reset(self):
        self.grant()
        while self._users:
            self.client.security.delete_role(role=f"of_{self._users.pop()}")
        self.client.indices.delete_data_stream(name="*")
        self.client.indices.delete(index="handbook*,articles*,other*")
