import subprocess
import sys
from importlib import import_module

import pytest

from rag_opensearch.formats import registry


@pytest.mark.parametrize("name", registry.PARSERS)
def test_each_listed_module_has_a_parser(name):
    assert callable(import_module(f"rag_opensearch.formats.{name}").parse)


def test_each_ending_is_in_lower_case_and_has_one_parser():
    assert len({ending.lower() for ending in registry.SUPPORTED}) == len(registry.SUPPORTED)
    assert all(ending.islower() for ending in registry.SUPPORTED)


def test_a_text_file_loads_no_other_formats_library(tmp_path):
    (path := tmp_path / "a.txt").write_text("Text.")
    script = (
        "import pathlib, sys; from rag_opensearch.formats import registry; "
        "registry.parse(pathlib.Path(sys.argv[1]), registry.Options()); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    libraries = {"docx", "markdown_it", "pptx", "pypdfium2", "python_calamine", "selectolax"}
    assert libraries.isdisjoint(loaded)
