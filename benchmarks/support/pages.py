"""A data set of whole pages, read as the folder of Markdown that a user would have."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rag_opensearch import Acl, Document, read_documents


def markdown_pages(file: str | Path, acl: Acl) -> list[Document]:
    """Each keeps its row's id, which `gold` names."""
    with TemporaryDirectory() as folder:
        for row in read_documents([file], acl):
            Path(folder, Path(row.id).name).write_text(f"# {row.title}\n\n{row.text}", "utf-8")
        pages = list(read_documents([folder], acl))
    # The folder is another each time. The release keeps no note of it.
    unfiled = {"filing": None} if hasattr(Document, "filing") else {}
    return [replace(page, id=Path(page.id).name, **unfiled) for page in pages]
