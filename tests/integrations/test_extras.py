import importlib
import sys
import tomllib
from pathlib import Path

import pytest

from rag_opensearch.extras import install_command

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    ("extra", "library"), [("langchain", "langchain_core"), ("haystack", "haystack")]
)
def test_a_missing_library_gives_the_install_command(monkeypatch, extra, library):
    ours = f"rag_opensearch.integrations.{extra}"
    for name in [name for name in sys.modules if name == ours or name.startswith(f"{library}.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError) as missing:
        importlib.import_module(ours)
    assert str(missing.value).endswith(f"Run: {install_command(extra)}")
    assert extra in PROJECT["optional-dependencies"]
