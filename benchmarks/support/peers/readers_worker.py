"""Runs in a library's own environment: `LIBRARY OUT FILE...` writes each file's Markdown."""

import sys
import time
from pathlib import Path


def anydoc():
    import anydoc

    return anydoc.to_markdown


def docling():
    from docling.datamodel.base_models import InputFormat
    from docling.document_converter import DocumentConverter, NativePdfFormatOption

    # Its other PDF pipeline needs torch, which the plain install has no room for.
    converter = DocumentConverter(format_options={InputFormat.PDF: NativePdfFormatOption()})
    return lambda path: converter.convert(path).document.export_to_markdown(escape_html=False)


def liteparse():
    from liteparse import LiteParse

    parser = LiteParse(ocr_enabled=False, output_format="markdown", image_mode="off", quiet=True)
    return lambda path: parser.parse(path).text


def ours():
    from rag_opensearch.formats import registry

    return lambda path: registry.parse(Path(path), registry.Options()).text


if __name__ == "__main__":
    library, out, *paths = sys.argv[1:]
    read = globals()[library]()
    for path in paths:
        try:
            Path(out, f"{Path(path).name}.md").write_text(read(path), "utf-8")
        except Exception as error:
            print(f"{library}, {Path(path).name}: {type(error).__name__}", file=sys.stderr)
    # `ru_maxrss` would start from the parent's.
    print(time.process_time(), Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
