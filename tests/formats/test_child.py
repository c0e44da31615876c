"""A parser that fails costs only its own file."""

import os
import signal
import threading
from pathlib import Path

import psutil
import pytest

from rag_opensearch import Acl, Limits, read_documents

PUBLIC = Acl(public=True)


@pytest.fixture
def stuck(tmp_path):
    """A pipe that is named outright is read, and its parser waits for ever."""
    os.mkfifo(tmp_path / "stuck.txt")
    (tmp_path / "good.txt").write_text("Text.")
    return [tmp_path / "stuck.txt", tmp_path / "good.txt"]


def parsers():
    return [each for each in psutil.Process().children() if "formats.child" in str(each.cmdline())]


def test_a_parser_that_is_ended_leaves_no_temporary_file(stuck):
    documents = read_documents(stuck[::-1], PUBLIC)
    next(documents)
    [parser] = parsers()
    (left := Path(parser.environ()["TMPDIR"], "attachment.pdf")).touch()
    documents.close()
    assert not left.parent.exists()


def test_a_parser_that_hangs_costs_only_its_file(stuck):
    failure, document = read_documents(stuck, PUBLIC, limits=Limits(seconds=3))
    assert ("over 3 s" in failure.message, document.text) == (True, "Text.")
    assert parsers() == []


def test_a_parser_that_crashes_costs_only_its_file(stuck):
    def crash():
        with stuck[0].open("wb"):  # It returns once the parser has the pipe open.
            (parser,) = parsers()
            parser.send_signal(signal.SIGSEGV)

    threading.Thread(target=crash).start()
    failure, document = read_documents(stuck, PUBLIC)
    assert ("crashed the reader" in failure.message, document.text) == (True, "Text.")


def test_a_parser_that_outgrows_its_memory_costs_only_its_file(stuck):
    with (large := stuck[1].with_name("large.txt")).open("wb") as file:
        file.truncate(190_000_000)
    limits = Limits(memory_megabytes=150)
    failure, document = read_documents([large, stuck[1]], PUBLIC, limits=limits)
    assert ("150 MB of memory" in failure.message, document.text) == (True, "Text.")
