"""Questions that the small generator answers only with a second hop, or after an earlier turn."""

import uuid

from rag_opensearch import Acl, Document, Rag

# With k = 1, the first search finds only the gauge. Staff may see that, but not its designer.
BIRTHPLACE = "In which city was the Heron gauge's designer born?"
BRIDGE = "The Heron gauge was designed by Ilse Marwick."
CHAIN = [
    Document("gauge", BRIDGE, "Heron gauge", acl=Acl(allow=["group:staff"])),
    Document(
        "marwick", "Ilse Marwick was born in Tromsø.", "Ilse Marwick", acl=Acl(allow=["group:hr"])
    ),
]

EARLIER, EARLIER_ANSWER = "Who gets the signing bonus?", "a senior engineer"
FOLLOW_UP, REWRITTEN = "How large is it?", "How large is the signing bonus?"


def staff_and_hr(url, texts):
    """A fixture's index of these texts. Those whose ids start with "hr" are for that group."""
    with Rag(f"test-{uuid.uuid4().hex[:12]}", url=url) as rag:
        rag.ingest(
            Document(name, text, acl=Acl(["group:hr" if name.startswith("hr") else "group:staff"]))
            for name, text in texts.items()
        )
        yield rag
        rag.drop()
