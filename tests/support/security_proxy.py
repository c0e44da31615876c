"""A proxy that refuses privileges as the security plugin does, in front of a plain node."""

import json
import re
from fnmatch import fnmatch

from tests.support.tls_proxy import forward

ACTIONS = [
    (r"GET /", "cluster:monitor/main"),
    (r"GET /_nodes/stats.*", "cluster:monitor/nodes/stats"),
    (r"GET /_nodes.*", "cluster:monitor/nodes/info"),
    (r"GET /_cluster/health.*", "cluster:monitor/health"),
    (r"GET /_cluster/.*", "cluster:monitor/state"),
    (r"GET .*/_mapping", "indices:admin/mappings/get"),
    (r"PUT .*/_mapping", "indices:admin/mapping/put"),
    (r"PUT .*/_settings", "indices:admin/settings/update"),
    (r"GET .*/_alias", "indices:admin/aliases/get"),
    (r"GET .*/_settings.*", "indices:monitor/settings/get"),
    (r"GET .*/_stats.*", "indices:monitor/stats"),
    (r".*/_refresh", "indices:admin/refresh"),
    (r".*/_search", "indices:data/read/search"),
    (r".*/_msearch", "indices:data/read/msearch"),
    (r".*/_mget", "indices:data/read/mget"),
    (r".*/_bulk", "indices:data/write/bulk"),
    (r"(POST|PUT) .*/_alias.*", "indices:admin/aliases"),
    (r"GET /[^/]+", "indices:admin/get"),
    (r"PUT /[^/]+", "indices:admin/create"),
    (r"DELETE /[^/]+", "indices:admin/delete"),
]
USER = "User [name=app, backend_roles=[], requestedTenant=null]"


def guard(upstream, allowed=("*",), refused=()):
    def may(action):
        return any(fnmatch(action, each) for each in allowed) and action not in refused

    def respond(request):
        line = f"{request.command} {request.path.partition('?')[0]}"
        if line.startswith("GET /_plugins/_security/"):
            return forward(request, upstream)
        action = next(action for pattern, action in ACTIONS if re.fullmatch(pattern, line))
        if not may(action):
            return _whole(403, f"no permissions for [{action}] and {USER}")
        if action.endswith("bulk"):
            kinds = re.findall(
                r'^\{"(index|create|update|delete)":\{"_id"', request.body.decode(), re.M
            )
            needed = sorted({f"indices:data/write/{k.replace('create', 'index')}" for k in kinds})
            if lacking := [each for each in needed if not may(each)]:
                return _each(kinds, 403, f"no permissions for [{', '.join(lacking)}] and {USER}")
        return forward(request, upstream)

    return respond


def _whole(status, reason):
    error = {"type": "security_exception", "reason": reason}
    body = {"error": {"root_cause": [error], **error}, "status": status}
    return status, "application/json", json.dumps(body).encode()


def _each(kinds, status, reason):
    item = {"status": status, "error": {"type": "security_exception", "reason": reason}}
    body = {"errors": True, "items": [{kind: item} for kind in kinds]}
    return 200, "application/json", json.dumps(body).encode()
