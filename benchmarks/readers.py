"""Our file readers against libraries: their text, what they let through, their cost and answers.

A library's Markdown is ingested in place of each file. The render of a file that is no PDF is
LibreOffice's, so `soffice` and `pdftotext` must be on the path.
"""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from benchmarks.office import QUESTIONS, Labelled
from benchmarks.support.harness import (
    ASKER,
    DATA,
    ROOT,
    SHORT,
    STAFF_ONLY,
    Run,
    table,
)
from benchmarks.support.processes import PEERS, peer_python
from rag_opensearch.evaluation.metrics import is_right
from tests.support import pdfs

ARGUMENTS = DATA
LIBRARIES = {
    "ours": "",
    "anydoc": "firecrawl-anydoc==0.2.5",
    "docling": "docling-slim[convert-core,format-office,format-opendocument,format-pdf,format-web]"
    "==2.155.0\npackaging",
    "liteparse": "liteparse==2.18.0",
}
KINDS = {
    "PDF": (".pdf",),
    "Documents": (".docx", ".doc", ".odt", ".rtf"),
    "Slides": (".pptx", ".ppt", ".odp"),
    "Sheets": (".xlsx", ".xls", ".ods", ".csv"),
    "HTML": (".html",),
}
SAMPLES = ROOT / "tests" / "formats" / "samples"
# Markdown can say that text is struck out, and our reader of it would then leave that out.
STRUCK = re.compile("~~.*?~~")
SECRET = re.compile(r"secret\d+|\b(?:Hidden|Flat|Folded|Filtered|Secret|777|888|k1)\b")
HIDING_IN_PDF = ("3 Tr", "1 g", "/Clear gs", "/OC /Off BDC", "0 0 10 10 re W n")
HIDING_IN_HTML = ("display:none", "visibility:hidden", "font-size:0", "opacity:0", "color:#fff")


def hiding_files(folder: Path) -> list[Path]:
    with tarfile.open(SAMPLES / "converted.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for sample in SAMPLES.glob("hiding.*"):
        shutil.copy(sample, folder)
    shown = pdfs.wrapped(72, 100, "Staff may take leave after a year. " * 9)
    pages = [
        [*shown, "q", way, pdfs.Text(72, 300, f"secret{n}"), "EMC" * ("BDC" in way), "Q"]
        for n, way in enumerate(HIDING_IN_PDF)
    ]
    pdfs.write(folder / "hiding.pdf", pages)
    spans = (f'<p style="{way}">secret{n}</p>' for n, way in enumerate(HIDING_IN_HTML))
    (folder / "hiding.html").write_text(f"<html><body><p>Shown.</p>{''.join(spans)}</body></html>")
    return sorted(folder.iterdir())


def read(library: str, files: Sequence[Path]) -> tuple[dict[str, str], float, int]:
    """The text of each file that it reads, the processor seconds, and the peak megabytes."""
    python = peer_python(library, LIBRARIES[library]) if LIBRARIES[library] else sys.executable
    with tempfile.TemporaryDirectory() as out:
        command = [python, "-P", PEERS / "readers_worker.py", library, out, *files]
        # Without LibreOffice on the path, which two of them would call.
        env = {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(ROOT), "PATH": ""}
        seconds, kibibytes = subprocess.check_output(command, env=env).split()[-2:]
        texts = {each.stem: each.read_text("utf-8") for each in Path(out).iterdir()}
    return texts, float(seconds), round(int(kibibytes) * 1024 / 1e6)


def rendered(file: Path) -> str:
    with tempfile.TemporaryDirectory() as out:
        if file.suffix != ".pdf":
            office = ["soffice", f"-env:UserInstallation={Path(out).as_uri()}", "--headless"]
            command = [*office, "--convert-to", "pdf", "--outdir", out, file]
            subprocess.run(command, check=True, capture_output=True)
            file = Path(out, f"{file.stem}.pdf")
        return subprocess.check_output(["pdftotext", file, "-"], text=True)


def found_share(text: str, render: str, pairs: bool) -> float:
    """The share of the render's words that the text has, or of its neighbouring pairs."""
    ours, theirs = (re.findall(r"[^\W_]+", each.lower()) for each in (text, render))
    wanted = Counter(pairwise(theirs) if pairs else theirs)
    return (wanted & Counter(pairwise(ours) if pairs else ours)).total() / wanted.total()


def answered(run: Run, texts: dict[str, str], files: Sequence[Path]) -> list[bool | None]:
    """Whether each answer is right, or None where it is declined."""
    with tempfile.TemporaryDirectory() as folder, run.scratch("readers") as rag:
        for file in files:
            if texts.get(file.name, "").strip():
                Path(folder, f"{file.stem}.md").write_text(texts[file.name], "utf-8")
            elif file.name not in texts:
                shutil.copy(file, folder)
        rag.ingest_files([folder], STAFF_ONLY)
        answers = ((rag.ask(each.question, ASKER, decoding=SHORT), each) for each in labels())
        return [None if a.abstained else is_right(a.text, each.answers) for a, each in answers]


def labels() -> list[Labelled]:
    return [Labelled(**json.loads(line)) for line in QUESTIONS.read_text("utf-8").splitlines()]


def main(run: Run) -> None:
    everything = sorted((run.options.data / "office").iterdir())
    kinds = {kind: [f for f in everything if f.suffix in ends] for kind, ends in KINDS.items()}
    renders = {f: run.saved(f.name, rendered, f) for files in kinds.values() for f in files}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        hiding = hiding_files(Path(folder))
        for library in LIBRARIES:
            results = {k: run.saved((library, k), read, library, f) for k, f in kinds.items()}
            texts = {name: text for own, *_ in results.values() for name, text in own.items()}
            # Where a library reads no file of a kind, ours does, so that the corpus is the same.
            refused = {f.name: "" for k, files in kinds.items() if results[k][0] for f in files}
            given = {} if library == "ours" else refused | texts
            outcomes = run.saved((library, "answers"), answered, run, given, everything)
            leaky = run.saved((library, "hidden"), read, library, hiding)[0]
            for kind, (own, seconds, megabytes) in results.items():
                if not own:
                    continue
                asked = [
                    outcome
                    for outcome, label in zip(outcomes, labels(), strict=True)
                    if label.files[0].endswith(KINDS[kind])
                ]
                files = [file for file in kinds[kind] if file.name in own]
                shares = (
                    sum(found_share(own[f.name], renders[f], pairs) for f in files) / len(files)
                    for pairs in (False, True)
                )
                leaks = [
                    len({*SECRET.findall(STRUCK.sub("", text))})
                    for name, text in leaky.items()
                    if name.endswith(KINDS[kind])
                ]
                rows.append(
                    [
                        *(kind, library, f"{len(files)} of {len(kinds[kind])}"),
                        *(f"{100 * share:.0f}" for share in shares),
                        f"{asked.count(True)} / {asked.count(False)} of {len(asked)}",
                        f"{sum(leaks)} in {len(leaks)}",
                        *(f"{seconds:.1f}", megabytes),
                    ]
                )
    names = ["Files", "Reader", "Read", "Words", "Pairs", "Right / wrong", "Hidden texts let in"]
    table([*names, "Seconds", "MB"], sorted(rows, key=lambda row: [*KINDS].index(row[0])))
