import pytest

from rag_opensearch.formats import registry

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
    found = registry.parse(tmp_path / "d.md", registry.Options())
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


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "d.md").write_bytes(text.encode())
        return registry.parse(tmp_path / "d.md", registry.Options())

    return read


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "hidden",
    [
        "<!-- pay -->",
        "<!---\n# pay\n\n```\npay\n```\n--->",
        "<!-- pay --!>",
        "[//]: # (pay)",
        '[//]: # "pay"',
        "[comment]: <> (pay (in May))",
        "[note]: #\n  (pay)",
        "[unused]: https://example.com/pay",
        "[](pay)",
        "{% comment %}\npay\n\npay\n{% endcomment %}",
        "{# pay #}",
        "{::comment}\npay\n{:/comment}",
        "{/* pay */}",
        "<?note pay ?>",
        "<span hidden>pay</span>",
        "<div style='color: red; DISPLAY: none'>\n\n# pay\n\n<div>pay</div>\n\n    pay\n\n</div>",
        '<p\n  style="visibility:hidden">pay <!-- </p> --> pay</p>',
        "<tr hidden><td>pay</td></tr>",
        "<script>pay</script>",
    ],
)
def test_what_is_not_rendered_is_cut_out_and_heads_nothing(read, hidden, line_end):
    found = read(f"{hidden}\n\n# Leave\n\nText.\n\n{hidden}\n".replace("\n", line_end))
    assert found.text == "\n\n# Leave\n\nText.\n\n\n".replace("\n", line_end)
    assert (found.title, [place.heading for place in found.places]) == ("Leave", ["Leave"])
    assert found.notices in [
        (f"Left out as hidden: 2 {kind}.",) for kind in ("comments", "elements")
    ]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("# Leave <!-- pay -->\n", "# Leave \n"),
        ("A <!-- it`s pay --> and `b`.", "A  and `b`."),
        ("A <!-- pay\n\npay --> b.", "A  b."),
        ("A <!-- b.\n\n<!-- pay -->", "A <!-- b.\n\n"),
        ("A.\n\n<!-- pay\n\npay", "A.\n\n"),
        ("A.\n[//]: # (pay)\nB.", "A.\n\nB."),
        ("> - A <!-- pay -->\n>\n> [//]: # (pay)", "> - A \n>\n> "),
        ("| A | B |\n|-|-|\n| `<!--` | 1 <!-- pay --> |", "| A | B |\n|-|-|\n| `<!--` | 1  |"),
        ("A <b hidden>pay\n\nB.", "A \n\nB."),
        ("<style>.x{display:none}</style>\n\nA <b class=x>pay</b>.", "\n\nA ."),
    ],
)
def test_hidden_text_is_cut_from_among_other_text(read, text, shown):
    assert read(text).text == shown


@pytest.mark.parametrize(
    "text",
    [
        "`<!-- a -->` and ``b ` <!-- c -->``",
        "```html\n<!-- a -->\n[//]: # (b)\n<p hidden>c</p>\n```",
        "- A\n\n  ~~~\n  <!-- a -->\n  ~~~",
        "A\n\n    <!-- a -->",
        "5 %% 2 is 1 and 6 %% 2 is 0",
        "{% highlight html %}\n<!-- nav -->\n{% endhighlight %}",
        "\\<!-- a --> and &lt;!-- b -->",
        "Open one with <!-- and see:\n\n```\nA --> B\n```",
        "See [the Policy] and a note.[^1]\n\n[the policy]: /policy\n[^1]: Ibid.",
        '# A {#a}\n\n50%% or 60%% ![](a.png) <b title="hidden" aria-hidden="true">b</b>',
        '<details><summary>A</summary><span style="color:white">b</span></details>',
    ],
)
def test_code_and_what_only_looks_like_a_comment_are_kept(read, text):
    found = read(text)
    assert (found.text, found.notices) == (text, ())


def test_obsidians_comments_are_left_out_in_its_vault(tmp_path):
    (tmp_path / ".obsidian").mkdir()
    (note := tmp_path / "note.md").write_text("Lunch %% pay %%is at noon.")
    assert registry.parse(note, registry.Options()).text == "Lunch is at noon."


@pytest.mark.parametrize(
    "struck",
    [
        "~~45 cents~~",
        "~~45 cents in `code`~~",
        "~~$0.45 <!-- a --> {{ b }}~~",
        "<del>45 <b>cents</b></del>",
        "<S class=a>45</S>",
        "<span style='text-decoration: line-through'>45</span>",
    ],
)
def test_struck_out_text_is_left_out_and_counted(read, struck):
    found = read(f"It is {struck}67 cents.\n\n| A |\n|-|\n| {struck} 67 |")
    assert found.text == "It is 67 cents.\n\n| A |\n|-|\n|  67 |"
    assert found.notices == ("Left out as hidden: 2 struck-out passages.",)


@pytest.mark.parametrize(
    ("tag", "shown"),
    [
        ("{% include x.html %}", ""),
        ('{% include "header"\n  step: 1 %}', ""),
        ("{{ site.name | upcase }}", ""),
        ("{{name}}", ""),
        ('{{< figure src="a.png" >}}', ""),
        ("{{% note %}}", ""),
        ('[the form]({% page "/forms/" %})', "the form"),
        ("[the form]({{ site.url }}/forms)", "[the form](/forms)"),
        ('<a href="{{ url }}">the form</a>', '<a href="">the form</a>'),
        ('[form]: {% page "/forms/" %}', ""),
        ('{% slack_channel "people-ops" %}', '"people-ops"'),
        ("10{% else %}12", "10 else 12"),
        ("10{% elsif site.uk %}12", "10 elsif 12"),
        ("{% raw %}{{ name }}{% endraw %}", "{{ name }}"),
    ],
)
def test_template_tags_are_left_out_and_counted(read, tag, shown):
    found = read(f"See\n{tag} today.")
    assert (found.text, found.notices) == (f"See\n{shown} today.", ("Not read: 1 template tag.",))


@pytest.mark.parametrize(
    "text",
    [
        "`~~a~~ <del>b</del>` and `{{ c }}`",
        "~~~\n~~a~~ {% include b %}\n~~~\n\n    {{ c }}",
        "<pre>{{ a }}</pre>\n\n<code>{% b %}</code>",
        "{{< highlight go >}}\n{{ a }} ~~b~~\n{{< /highlight >}}",
        "About ~5 to ~10, a ~~ b ~~ c, \\~~d~~ and ~~e\n\nf~~",
        "$10^{{3}}$, $\\frac{{a}}{{b}}$ and {{ a\n\nb }}",
    ],
)
def test_code_and_what_only_looks_struck_or_like_a_tag_are_kept(read, text):
    found = read(text)
    assert (found.text, found.notices) == (text, ())


def test_a_branch_that_is_never_taken_is_a_comment(read):
    found = read("It is {% if false %}45\n\nsecret{% else %}67{% endif %} cents.")
    assert found.text == "It is 67 cents."
