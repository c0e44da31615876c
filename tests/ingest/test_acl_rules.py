"""Permissions by folder. Every doubt refuses the file or the rules."""

import unicodedata
from pathlib import Path

import pytest

from rag_opensearch import Acl, RagError, read_documents
from tests.support.files import write

HR, STAFF = Acl(["group:hr"], ["user:u7"]), Acl(["group:staff"])
RULES = """\
- path: hr
  allow: [group:hr]
  deny: [user:u7]
- path: "**"
  allow: [group:staff]
"""


@pytest.fixture
def drive(tmp_path):
    for name in ("hr/pay/2026.txt", "hr-events/party.txt", "team/hr/notes.txt", "Société/a.txt"):
        (tmp_path / "drive" / name).parent.mkdir(parents=True)
        (tmp_path / "drive" / name).write_text("Text.")
    return tmp_path / "drive"


def read(drive, rules, *, under="", acl=None, place="rules.yaml"):
    (drive / place).write_bytes(rules.encode() if isinstance(rules, str) else rules)
    items = read_documents([drive / under], acl, rules=drive / place)
    return {each.source.rpartition("/")[2]: getattr(each, "acl", None) for each in items}


@pytest.mark.parametrize(
    "rules",
    [
        RULES,
        RULES.replace("path: hr", "Path: HR/"),
        RULES.replace("path: hr", r"path: .\hr\**"),
        RULES.replace("[group:hr]", "group:hr").replace("\n", "\r\n").encode("utf-16"),
        '{"rules": [{"path": "/hr/*", "allow": ["group:hr"], "deny": ["user:u7"]},'
        ' {"path": "*", "allow": ["group:staff"]}]}',
    ],
)
def test_a_folders_rule_covers_all_beneath_it_and_no_namesake(drive, rules):
    assert read(drive, rules) == {
        "2026.txt": HR,
        "party.txt": STAFF,
        "notes.txt": STAFF,
        "a.txt": STAFF,
    }


def test_patterns_start_from_the_rules_root_whichever_folder_is_ingested(drive):
    assert read(drive, RULES, under="hr/pay") == {"2026.txt": HR}
    outside = f"root: drive\nrules:\n{RULES}"
    assert read(drive, outside, under="hr", place="../rules.yaml") == {"2026.txt": HR}


@pytest.mark.parametrize(
    "pattern", ["**/*-{}-*", "team-{}-*", "*-{}-?", "*/?{}.txt", "*m-{}-a/*.txt"]
)
def test_each_of_many_wildcards_takes_its_own_files_even_in_a_run_over_one_folder(drive, pattern):
    for team in range(30):
        write(drive / f"team-{team}-a" / f"n{team}.txt", "Text.")
    rule = "- {{path: '{}', allow: [group:{}]}}\n".format
    rules = "".join(rule(pattern.format(team), team) for team in range(30)) + rule("**", "staff")
    assert read(drive, rules, under="team-17-a") == {"n17.txt": Acl(["group:17"])}
    with pytest.raises(RagError, match=r"Rule 1 .* matches nothing"):
        read(drive, rule(pattern.format(99), 99) + rules)


def test_accents_match_however_they_are_stored(drive):
    rule = unicodedata.normalize("NFD", "- {path: société, public: Yes}")
    assert read(drive, rule)["a.txt"] == Acl(public=True)


def test_a_file_that_no_rule_matches_is_refused_and_the_run_only_narrows(drive):
    found = read(drive, "- {path: '**/pay', allow: [group:hr]}", acl=Acl(deny=["user:u7"]))
    assert found == {"2026.txt": HR, "party.txt": None, "notes.txt": None, "a.txt": None}


def test_a_link_does_not_carry_a_file_into_a_wider_folder(drive):
    (drive / "team/pay.txt").symlink_to("../hr/pay/2026.txt")
    (drive / "team/party2.txt").symlink_to("../hr-events/party.txt")
    found = read(drive, RULES)
    assert (found["pay.txt"], found["party2.txt"]) == (None, STAFF)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (RULES.replace("path: hr", "path: hrr"), "names nothing"),
        ("- {path: '**', public: true}\n- {path: hr, allow: [group:hr]}", "never applies"),
        (RULES.replace("deny:", "denny:"), "'denny'"),
        (RULES.replace("deny: [user:u7]", "deny: [user:u7]\n  deny: []"), "twice"),
        (RULES.replace("[user:u7]", "user:u7, user:u8"), "one name"),
        (RULES.replace("[user:u7]", "[user: u7]"), "no space"),
        (RULES.replace("[user:u7]", "[u7]"), "user:NAME"),
        (RULES.replace('"**"', "**"), "in quotes"),
        (RULES.replace("path: hr", "path: ../hr"), "within the root"),
        ("- {path: hr, deny: [user:u7]}", "needs `allow`"),
        ("- {path: hr, public: maybe}", "true or false"),
        ("- {path: hr, public: true, optional: maybe}", "`optional` must be"),
        ("hr: [group:hr]", "must have `rules`"),
        ("", "must have `rules`"),
    ],
)
def test_doubtful_rules_refuse_the_whole_run(drive, rules, cause):
    with pytest.raises(RagError, match=cause):
        read(drive, rules)


def test_rules_kept_beside_the_folder_cannot_fall_through_to_the_broad_one(drive):
    with pytest.raises(RagError, match="`root`"):
        read(drive, RULES, place="../rules.yaml")


def test_rules_and_a_grant_for_the_run_exclude_each_other(drive):
    with pytest.raises(RagError, match="Leave out --public"):
        read(drive, RULES, acl=Acl(public=True))


@pytest.mark.parametrize(
    "rule",
    [
        "{path: '*/confidental', allow: [group:board]}",
        "{path: '*.txt', allow: []}",
        "{path: 'team/**/*.key', allow: [group:staff], deny: [user:u7]}",
        "{path: '**/pya', allow: [group:staff], tenant: acme}",
        "{path: moved, allow: [group:board]}",
    ],
)
def test_a_rule_that_matches_nothing_above_a_broader_one_must_be_optional(drive, rule):
    (drive / "team/loop").symlink_to(drive)
    with pytest.raises(RagError, match=r"Rule 1 .* nothing .*`optional: true`"):
        read(drive, f"- {rule}\n{RULES}", under="team/hr")
    marked = rule.replace("{", "{optional: true, ")
    assert read(drive, f"- {marked}\n{RULES}", under="team/hr") == {"notes.txt": STAFF}


def test_an_optional_rule_applies_once_it_matches(drive):
    rules = "- {path: '*/pay', allow: [user:bo], optional: true}\n- {path: '**', public: true}"
    assert read(drive, rules)["2026.txt"] == Acl(["user:bo"])


@pytest.mark.parametrize("pattern", ["*/PAY", "**/2026.*", "*/empty"])
def test_a_wildcard_may_match_outside_the_run_or_an_empty_folder(drive, pattern):
    (drive / "team/empty").mkdir()
    rules = f"- {{path: '{pattern}', allow: [user:bo]}}\n{RULES}"
    assert read(drive, rules, under="team") == {"notes.txt": STAFF}


@pytest.mark.parametrize(
    "rules",
    [
        "- {path: '*/published', public: true}\n" + RULES,
        "- {path: 'unmounted/*/pay', allow: [user:bo]}\n" + RULES,
        RULES + "- {path: '*.key', allow: [user:bo]}",
    ],
)
def test_a_wildcard_that_matches_nothing_and_exposes_nothing_is_told(drive, rules):
    (drive / "unmounted").mkdir()
    (drive / "rules.yaml").write_text(rules.replace("  deny: [user:u7]\n", ""))
    notices = []
    assert len([*read_documents([drive], rules=drive / "rules.yaml", notify=notices.append)]) == 4
    assert ["matches nothing" in each for each in notices] == [True]


@pytest.mark.parametrize("pattern", ["hr", "./drive/HR/", "{}/hr"])
@pytest.mark.parametrize("named", ["drive", "drive/*"])
def test_a_folder_is_excluded_however_it_is_typed(drive, monkeypatch, pattern, named):
    monkeypatch.chdir(drive.parent)
    found = read_documents(Path().glob(named), STAFF, exclude=[pattern.format(drive)])
    assert {Path(each.source).stem for each in found} & {"party", "2026"} == {"party"}


def test_a_misspelt_exclusion_refuses_the_run(drive):
    with pytest.raises(RagError, match="names nothing"):
        list(read_documents([drive], STAFF, exclude=["hrr"]))
