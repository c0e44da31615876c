import pytest

from rag_opensearch.errors import InputError
from rag_opensearch.formats import registry
from rag_opensearch.types import place_at

PAGE = """\
:updated: 2026-03-01

=====
Leave
=====

.. contents::

Staff get *thirty* days.

Pay
--------

===== ====
Grade Days
===== ====
A     30
===== ====

::

    pay --now
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text):
        (tmp_path / "d.rst").write_text(text, "utf-8")
        return registry.parse(tmp_path / "d.rst", registry.Options())

    return read


def test_the_title_headings_tables_and_code_are_read(read):
    found = read(PAGE)
    assert (found.title, found.declared, found.notices) == ("Leave", {"updated": "2026-03-01"}, ())
    assert found.text.split("\n\n")[-5:] == [
        "Leave",
        "Staff get thirty days.",
        "Pay",
        "Grade: A; Days: 30",
        "pay --now",
    ]
    assert place_at(found.places, found.text.index("Grade")).heading == "Leave > Pay"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (":ref:`the rules <r>`, :doc:`leave` and `x`:term:", "the rules, leave and x"),
        (":py:func:`~a.b.c`, :file:`~/a.txt`, :code:`a <b>`", "c, ~/a.txt, a <b>"),
        (r":pep:`8`, m\ :sup:`2`, :math:`\pi`", r"PEP 8, m², \pi"),
        (".. note:: Ask\n   *first*.\n\n   Then go.", "Note: Ask first.|Then go."),
        (".. versionadded:: 2.1\n   The flag.", "Added in version 2.1|The flag."),
        (".. code-block:: sh\n   :linenos:\n   :caption: Run\n\n   ls *a*\n   cd", "Run|ls *a*|cd"),
        (".. toctree::\n   :maxdepth: 2\n\n   Leave <hr/leave>\n   pay", "Leave|pay"),
        (".. class:: Pay(*args)\n\n   Holds it.", "Pay(*args)|Holds it."),
        (".. odd:: Title\n   :width: 3\n\n   .. tip::\n\n      Go.", "Title|Tip:|Go."),
        (".. only:: html\n\n   Here.", "Here."),
        (".. figure:: a.png\n   :alt: b\n\n   Our site.", "Our site."),
        (".. |a| replace:: Acme\n.. |b| image:: b.png\n\n|b| |a| pays.", "Acme pays."),
        (
            ".. list-table::\n   :header-rows: 1\n\n   * - A\n     - B\n   * - 1\n     - 2",
            "A: 1; B: 2",
        ),
        ("A *b and |c| and\n  d\ne", "A *b and |c| and|d|e"),
        ("+---+\n| 30 |\n+---+", "+---+|| 30 ||+---+"),
        ("a" * 10_001, "a" * 10_001),
    ],
    ids=lambda text: text[:20],
)
def test_roles_directives_and_faults_leave_only_the_visible_text(read, text, shown):
    found = read(text)
    assert (found.text.replace("\n\n", "|"), found.notices) == (shown, ())


@pytest.mark.parametrize(
    ("hidden", "kind"),
    [
        (".. secret\n\n   secret", "comment"),
        (".. container:: a\n\n   .. secret", "comment"),
        (".. todo:: secret", "directive"),
        (".. only:: internal\n\n   secret", "directive"),
        (".. toctree::\n   :hidden:\n\n   secret", "directive"),
        (":del:`secret`", "struck-out passage"),
    ],
)
def test_what_is_not_shown_is_left_out_and_counted(read, hidden, kind):
    found = read(f"Text.\n\n{hidden}")
    assert (found.text, found.notices) == ("Text.", (f"Left out as hidden: 1 {kind}.",))


@pytest.mark.parametrize(
    ("directive", "kind"),
    [
        (".. include:: other.txt", "include"),
        (".. literalinclude:: other.txt", "include"),
        (".. autosummary::\n   :toctree: other", "include"),
        (".. raw:: html\n   :file: other.txt", "raw block"),
        (".. csv-table::\n   :file: other.txt", "directive"),
    ],
)
def test_no_other_file_is_opened(read, tmp_path, directive, kind):
    (tmp_path / "other.txt").write_text("secret")
    (tmp_path / "docutils.conf").write_text("[general]\nfile_insertion_enabled: yes\n")
    found = read(f"Text.\n\n{directive}")
    assert (found.text, found.notices) == ("Text.", (f"Not read: 1 {kind}.",))


@pytest.mark.parametrize(
    "opening",
    [
        ":groups: hr\n\nPay\n===",
        ".. a comment\n\nPay\n===\n\n:Author: Bo\n:Visible to: hr",
        ".. meta::\n   :allow: hr",
        "---\nprivate: true\n---",
    ],
)
def test_a_field_at_the_top_that_looks_like_a_permission_is_refused(read, opening):
    with pytest.raises(InputError, match="looks like a permission"):
        read(f"{opening}\n\nText.")


def test_a_field_in_the_body_is_only_text(read):
    assert read("Pay\n===\n\nText.\n\n:groups: hr").text == "Pay\n\nText.\n\ngroups:\n\nhr"
