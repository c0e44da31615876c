import pytest

from rag_opensearch.ingest.readers import kinds

PAGE = """---
# a comment
author: x
---
Before.

# Staff

## The *leave* [policy]

```
# not a heading
```
> # quoted

| **Grade** | Days \\| hours |
|---|---|
| A | 30 |

After.

Pay
---
| Month |
|---|
| May |
# End

[policy]: /policy
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_headings_and_tables_are_placed_in_the_unchanged_text(tmp_path, line_end):
    text = PAGE.replace("Before.", "Before\u2028\f😀.").replace("\n", line_end)
    (tmp_path / "d.md").write_bytes(text.encode())
    found = kinds.read(tmp_path / "d.md", kinds.Options())
    leave = "Staff > The leave policy"
    assert (found.text, found.title) == (text, "Staff")
    assert [(place.start, place.heading, place.columns) for place in found.places] == [
        (text.index("# Staff"), leave, None),
        (text.index("| **Grade"), leave, "Grade; Days | hours"),
        (text.index("After"), leave, None),
        (text.index("Pay"), "Staff > Pay", None),
        (text.index("| Month"), "Staff > Pay", "Month"),
        (text.index("# End"), "End", None),
    ]
