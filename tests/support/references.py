"""Stores what transformers gives for the pinned models' probes: python -m tests.support.references

Run it when a pin or a probe changes.
"""

import json
from tempfile import TemporaryDirectory
from unittest.mock import patch

from rag_opensearch.models.build import probes
from rag_opensearch.models.export import classifiers, encoders, generator
from rag_opensearch.models.hub import REVISIONS
from rag_opensearch.settings import PROFILES

MODULES = {
    "encoder": encoders,
    "reranker": classifiers,
    "checker": classifiers,
    "generator": generator,
}
PINNED = {
    name: role
    for profile in PROFILES.values()
    for role in MODULES
    if (name := getattr(profile, role)) in REVISIONS
}


def sample_of(name):
    module = MODULES[PINNED[name]]
    writer = "write_graphs" if module is generator else "write_graph"
    with TemporaryDirectory() as out, patch.object(module, "finish") as finish:
        with patch.object(module, writer):
            getattr(module, f"export_{PINNED[name]}")(out, name)
        return probes.sample(finish.call_args.args[2])


if __name__ == "__main__":
    rows = (f"  {json.dumps(name)}: {json.dumps(sample_of(name))}" for name in sorted(PINNED))
    probes.REFERENCES.write_text("{\n" + ",\n".join(rows) + "\n}\n")
