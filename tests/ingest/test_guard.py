"""Access widens only when someone says so, and what is in doubt is hidden but kept."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.access import episode, stand_ins
from rag_opensearch import (
    UNRESTRICTED,
    Acl,
    Columns,
    Document,
    IngestError,
    Principal,
    Rag,
    SourceFields,
    read_documents,
)
from rag_opensearch.errors import ConflictError, InputError, NotFoundError
from rag_opensearch.store import index_versions
from tests.support.files import write

STAFF, HR = Principal("s", ["staff"], "acme"), Principal("h", ["hr"], "acme")
TEMP, OUTSIDER = Principal("t", ["staff", "temps"], "acme"), Principal("o", ["staff"], "beta")
FOR_STAFF, FOR_HR = Acl(["group:staff"]), Acl(["group:hr"])
IN_ACME = replace(FOR_STAFF, tenant="acme")
OPEN = "- {path: '**', allow: [group:staff]}\n"
CLOSED = "- {path: hr, allow: [group:hr]}\n" + OPEN


@pytest.fixture
def rag(rag):
    with stand_ins() as encoder:
        rag.encoder = encoder
        yield rag


def rows(path, **texts):
    each = ({"id": k} | (v if isinstance(v, dict) else {"text": v}) for k, v in texts.items())
    return write(path, "".join(json.dumps(row) + "\n" for row in each))


def own(text, *allow, **more):
    return {"text": text, "acl": {"allow": [f"group:{name}" for name in allow], **more}}


@pytest.fixture
def drive(tmp_path):
    for name in ("lunch", "hr/pay", "team/desks"):
        write(tmp_path / "drive" / f"{name}.txt", Path(name).name)
    return tmp_path / "drive"


def seen(rag, who):
    vector = np.ones(2, np.float32)
    found = rag.handle.store.search(
        who, encoder=rag.encoder.identity, vector=vector, text=None, k=50
    )
    return {hit.text for hit in found.dense}


def refused(call, *arguments, **options):
    with pytest.raises(IngestError) as raised:
        call(*arguments, **options)
    return raised.value


@pytest.mark.parametrize("seed", range(3))
def test_random_work_leaks_nothing_and_loses_nothing(opensearch_url, seed):
    counts = episode(opensearch_url, seed, steps=60)
    assert counts["refusals"]
    assert counts["documents seen"]


@pytest.mark.parametrize(("tenant", "named"), [(None, "all tenants"), ("beta", "'beta'")])
def test_a_tenant_goes_or_changes_only_on_purpose(rag, tmp_path, tenant, named):
    rag.ingest([Document("1", "pay", acl=IN_ACME)])
    moved, file = replace(FOR_STAFF, tenant=tenant), rows(tmp_path / "a.jsonl", **{"1": "other"})
    with pytest.raises(ConflictError, match=f"'acme'.*{named}.*--change-tenant"):
        rag.set_acl("1", moved)
    both = [Document("1", "other", acl=moved), Document("2", "lunch", acl=IN_ACME)]
    error = refused(rag.ingest, both)
    assert (error.report.failed, error.report.written) == (1, 1)
    assert named in str(error)
    assert named in str(refused(rag.ingest_files, [file], moved))
    assert (seen(rag, STAFF), seen(rag, OUTSIDER)) == ({"pay", "lunch"}, set())
    rag.ingest(both, change_tenant=True)
    assert seen(rag, OUTSIDER) == {"other"}


def test_hiding_a_document_keeps_its_tenant(rag):
    rag.ingest([Document("1", "pay", acl=IN_ACME)])
    rag.set_acl("1", Acl())
    assert rag.acl("1") == Acl(tenant="acme")
    refused(rag.ingest, [Document("1", "pay", acl=FOR_STAFF)])


def test_two_tenants_with_one_id_in_one_call_do_not_replace_each_other(rag):
    theirs = Document("1", "theirs", acl=replace(FOR_STAFF, tenant="beta"))
    refused(rag.ingest, [Document("1", "ours", acl=IN_ACME), theirs])
    assert (seen(rag, STAFF), seen(rag, OUTSIDER)) == ({"ours"}, set())


@pytest.mark.parametrize("together", [True, False])
def test_an_id_stays_with_its_file(rag, tmp_path, together):
    hr, it = write(tmp_path / "hr.csv", "id,text\n1,pay\n"), tmp_path / "it.csv"
    write(it, "id,text\n1,printer\n2,mouse\n")
    options = {"acl": FOR_STAFF, "columns": Columns(id="id")}
    if not together:
        rag.ingest_files([hr], **options)
    for _ in range(2):
        (failure,) = refused(
            rag.ingest_files, [tmp_path if together else it], **options
        ).report.failures
        assert all(part in failure.message for part in (str(hr), str(it), "--take-over"))
        assert seen(rag, STAFF) == {"pay", "mouse"}
    rag.ingest_files([tmp_path], **options, take_over=True)
    assert seen(rag, STAFF) == {"printer", "mouse"}


def test_a_renamed_file_and_a_moved_row_keep_their_ids(rag, tmp_path):
    rows(tmp_path / "z.jsonl", a="one", b="two")
    rag.ingest_files([tmp_path], FOR_STAFF)
    (tmp_path / "z.jsonl").rename(tmp_path / "y.jsonl")
    assert rag.ingest_files([tmp_path], FOR_STAFF).unchanged == 2
    rows(tmp_path / "y.jsonl", b="two")
    rows(tmp_path / "archive.jsonl", a="one")
    assert rag.ingest_files([tmp_path], FOR_STAFF).unchanged == 2


@pytest.mark.parametrize("singly", [True, False])
def test_a_newer_export_replaces_a_removed_one_only_when_that_is_pruned(rag, tmp_path, singly):
    may = rows(tmp_path / "may.jsonl", a="old")
    rag.ingest_files([may if singly else tmp_path], FOR_STAFF)
    may.unlink()
    june = rows(tmp_path / "june.jsonl", a="new")
    named = [june if singly else tmp_path]
    assert "may.jsonl" in str(refused(rag.ingest_files, named, FOR_STAFF))
    assert seen(rag, STAFF) == set()
    rag.ingest_files(named, FOR_STAFF, prune=True)
    assert seen(rag, STAFF) == {"new"}


@pytest.mark.parametrize("by_files", [True, False])
def test_an_operators_change_outlasts_reruns_and_edits_until_it_is_lifted(rag, drive, by_files):
    def rerun():
        if by_files:
            return rag.ingest_files([drive], FOR_STAFF)
        return rag.ingest(read_documents([drive], FOR_STAFF))

    pay, desks = str(drive / "hr/pay.txt"), str(drive / "team/desks.txt")
    rows(drive / "rows.jsonl", r=own("row", "staff"))
    rerun()
    rag.set_acl(pay, FOR_HR)
    rag.set_acl("r", FOR_HR)
    rag.delete(desks)
    assert rerun().held == 3
    write(Path(pay), "new pay")
    write(Path(desks), "new desks")
    assert rerun().held == 3
    assert (seen(rag, STAFF), seen(rag, HR)) == ({"lunch"}, {"new pay", "row"})
    holds = {each.doc_id: each.acl for each in rag.status(UNRESTRICTED).holds}
    assert holds == {pay: FOR_HR, desks: None, "r": FOR_HR}
    assert rag.status(STAFF).holds == ()
    assert all("`acl lift`" in rag.explain(each, STAFF).reason for each in holds)

    assert [rag.lift(each) for each in (pay, desks, "r", "r")] == [True, True, True, False]
    assert seen(rag, STAFF) == {"lunch", "new pay", "row"}
    assert rerun().held == 0
    assert "new desks" in seen(rag, STAFF)


def test_a_later_revocation_reaches_a_document_that_an_operator_holds(rag, drive):
    rag.ingest_files([drive], FOR_HR)
    rag.set_acl(str(drive / "lunch.txt"), FOR_STAFF)
    rag.ingest_files([drive], replace(FOR_HR, deny=["group:temps"]))
    assert (seen(rag, STAFF), seen(rag, TEMP)) == ({"lunch"}, set())


def test_a_hold_goes_with_a_renamed_file_and_the_latest_one_counts(rag, drive):
    def rename(old, new):
        (drive / f"{old}.txt").rename(drive / f"{new}.txt")
        rag.ingest_files([drive], FOR_HR)
        return str(drive / f"{new}.txt")

    rag.ingest_files([drive], FOR_HR)
    rag.set_acl(str(drive / "lunch.txt"), FOR_STAFF)
    second = rename("lunch", "b")
    assert (seen(rag, STAFF), rag.status(UNRESTRICTED).held) == ({"lunch"}, 1)
    rag.lift(second)
    rag.delete(rename("b", "c"))
    assert seen(rag, STAFF) == set()
    rename("c", "lunch")
    assert seen(rag, HR) == {"pay", "desks"}


def test_a_deleted_row_without_an_id_stays_out_wherever_it_moves(rag, tmp_path):
    notes, columns = [f"note{n}" for n in range(6)], Columns(text=["note"])
    table = write(tmp_path / "t.csv", "\n".join(["Note", *notes]))
    rag.ingest_files([table], FOR_STAFF, columns=columns)
    rag.delete(f"{table}#2")
    for shift in (1, 2, 3):
        write(table, "\n".join(["Note", *notes[shift:], *notes[:shift]]))
        assert "id column" in str(refused(rag.ingest_files, [table], FOR_STAFF, columns=columns))
        assert seen(rag, STAFF) == {*notes} - {"note0", notes[shift]}


@pytest.mark.parametrize("in_rows", [True, False])
def test_reading_a_table_in_another_way_undoes_no_hold(rag, tmp_path, in_rows):
    table, by_id = write(tmp_path / "t.csv", "id,text\n1,secret\n"), Columns(id="id")
    rag.ingest_files([table], FOR_STAFF, columns=by_id if in_rows else None)
    rag.delete("1" if in_rows else str(table))
    error = refused(rag.ingest_files, [table], FOR_STAFF, columns=None if in_rows else by_id)
    assert "`acl lift`" in str(error)
    assert seen(rag, STAFF) == set()


def test_lifting_a_hold_undoes_no_refused_revocation(rag, drive):
    rag.ingest_files([drive], rules=(rules := write(drive / "rules.yaml", OPEN)))
    rag.set_acl(pay := str(drive / "hr/pay.txt"), FOR_HR)
    refused(rag.ingest_files, [drive], rules=write(rules, CLOSED))
    rag.lift(pay)
    assert "pay" not in seen(rag, STAFF)


def test_a_forgotten_tenant_does_not_share_a_new_folder(rag, drive):
    rules = write(drive / "rules.yaml", CLOSED)
    rag.ingest_files([drive], Acl(tenant="acme"), rules=rules)
    write(drive / "2027/plan.txt", "plan")
    refused(rag.ingest_files, [drive], rules=rules)
    assert seen(rag, OUTSIDER) == set()


@pytest.mark.parametrize("stored_apart", [True, False])
def test_a_forgotten_exclusion_opens_nothing(rag, drive, stored_apart):
    if stored_apart:
        rag.ingest_files([drive / "hr"], FOR_HR)
    rag.ingest_files([drive], FOR_STAFF, exclude=["hr"])
    write(drive / "hr/2027/bonus.txt", "bonus")
    for _ in range(2):
        assert refused(rag.ingest_files, [drive], FOR_STAFF).report.failed == 2
    assert seen(rag, STAFF) == {"lunch", "desks"}


def test_a_forgotten_deny_opens_no_new_file_that_the_shell_named(rag, drive):
    rag.ingest_files(sorted(drive.iterdir()), replace(FOR_STAFF, deny=["group:temps"]))
    write(drive / "new.txt", "new")
    refused(rag.ingest_files, sorted(drive.iterdir()), FOR_STAFF)
    assert seen(rag, TEMP) == set()


def test_unchanged_rules_take_new_files_and_a_new_rule_its_new_folder(rag, drive):
    by_name = "- {path: '**/pay*', allow: [group:hr]}\n" + OPEN
    rag.ingest_files([drive], rules=(rules := write(drive / "rules.yaml", by_name)))
    for name in ("team/pay", "hr/holidays"):
        write(drive / f"{name}.txt", name)
    assert rag.ingest_files([drive], rules=rules).written == 2
    write(drive / "board/minutes.txt", "minutes")
    write(rules, "- {path: board, allow: [group:board]}\n" + by_name)
    assert rag.ingest_files([drive], rules=rules).written == 1


def test_rows_that_move_to_another_folder_keep_their_deny(rag, tmp_path):
    file = rows(tmp_path / "in/a.jsonl", a="one")
    rag.ingest_files([file], replace(FOR_STAFF, deny=["group:temps"]))
    file.parent.rename(tmp_path / "done")
    refused(rag.ingest_files, [tmp_path / "done"], FOR_STAFF)
    assert seen(rag, TEMP) == set()


@pytest.mark.parametrize("by_files", [True, False])
def test_leaving_out_the_rules_opens_nothing_old_or_new(rag, drive, by_files):
    rules = write(drive.parent / "rules.yaml", f"root: drive\nrules:\n{CLOSED}")
    rag.ingest_files([drive], rules=rules)
    for name in ("hr/bonus", "hr/2027/plan", "team/chairs"):
        write(drive / f"{name}.txt", Path(name).name)
    for _ in range(2):
        call = (rag.ingest_files, [drive], FOR_STAFF)
        error = refused(*call if by_files else (rag.ingest, read_documents(*call[1:])))
        assert "3 would open to group:staff" in str(error)
        assert "--widen" in error.report.failures[0].message
        assert (seen(rag, STAFF), seen(rag, HR)) == ({"lunch", "desks", "chairs"}, {"pay"})
    rag.ingest_files([drive], FOR_STAFF, widen=True)
    assert len(seen(rag, STAFF)) == 6


def test_a_refused_change_of_rules_still_revokes(rag, drive):
    rag.ingest_files([drive], rules=(rules := write(drive / "rules.yaml", OPEN)))
    error = refused(rag.ingest_files, [drive], rules=write(rules, CLOSED))
    assert error.report.openings == {"group:hr": 1}
    assert (seen(rag, STAFF), seen(rag, HR)) == ({"lunch", "desks"}, set())
    assert rag.ingest_files([drive], rules=rules, widen=True).passages == 0
    assert seen(rag, HR) == {"pay"}


def test_a_closed_folder_opens_only_on_purpose(rag, drive):
    rag.ingest_files([drive], rules=(rules := write(drive / "rules.yaml", OPEN)))
    rag.ingest_files([drive], rules=write(rules, "- {path: hr, allow: []}\n" + OPEN), prune=True)
    refused(rag.ingest_files, [drive], rules=write(rules, OPEN))
    assert seen(rag, STAFF) == {"lunch", "desks"}
    assert rag.ingest_files([drive], rules=rules, widen=True).passages == 0


@pytest.mark.parametrize(
    ("shared", "stranger"), [(Acl(deny=["group:temps"]), TEMP), (Acl(tenant="acme"), OUTSIDER)]
)
def test_a_row_speaks_for_its_own_acl_and_not_for_a_forgotten_option(
    rag, tmp_path, shared, stranger
):
    file = rows(tmp_path / "a.jsonl", a=own("one", "hr", deny=["user:s"]))
    rag.ingest_files([file], shared)
    rag.ingest_files([rows(file, a=own("one", "staff"))], shared)
    rows(file, a=own("one", "staff"), b=own("two", "staff"))
    assert refused(rag.ingest_files, [file]).report.failed == 2
    assert (seen(rag, STAFF), seen(rag, stranger)) == ({"one"}, set())


def test_a_row_that_loses_its_acl_or_a_deny_column_does_not_open(rag, tmp_path):
    file = rows(tmp_path / "a.jsonl", a=own("one", "hr"))
    rag.ingest_files([file], FOR_STAFF)
    refused(rag.ingest_files, [rows(file, a="one")], FOR_STAFF)
    table = write(tmp_path / "t.csv", "id,text,Not\nb,two,temps\n")
    rag.ingest_files([table], FOR_STAFF, columns=Columns(id="id", deny_groups=["not"]))
    write(table, "id,text,Not\nb,two,temps\nc,three,temps\n")
    refused(rag.ingest_files, [table], FOR_STAFF, columns=Columns(id="id"))
    assert (seen(rag, STAFF), seen(rag, TEMP)) == ({"two"}, set())


SPOILT = {
    "deleted": (lambda file: file.unlink(), {}, 1),
    "moved out": (lambda file: file.rename(file.parents[2] / file.name), {}, 1),
    "emptied": (lambda file: write(file, " \n"), {}, 1),
    "excluded": (lambda _: None, {"exclude": ["hr"]}, 1),
    "unreadable": (lambda file: file.write_bytes(b"\xff\0"), {}, 0),
}


def test_a_row_refused_for_a_guess_is_hidden_and_not_pruned(rag, tmp_path):
    row = '{"id": "£4", "text": "Tea", "acl": {"public": true, "deny": ["user:£"]}}'
    (file := tmp_path / "rows.jsonl").write_bytes(row.encode("cp1252"))
    rag.ingest_files([file], encoding="cp1252")
    with pytest.raises(IngestError) as refusal:
        rag.ingest_files([file], prune=True)
    assert (refusal.value.report.hidden, refusal.value.report.removed) == (1, 0)
    assert rag.ingest_files([file], encoding="cp1252").passages == 0
    assert rag.text("£4", STAFF).text == "Tea"


@pytest.mark.parametrize("how", SPOILT)
def test_what_is_gone_is_hidden_and_comes_back_without_encoding(rag, drive, how):
    def run(**options):
        try:
            return rag.ingest_files([drive], FOR_STAFF, **options)
        except IngestError as error:
            return error.report

    spoil, options, pruned = SPOILT[how]
    run()
    spoil(file := drive / "hr/pay.txt")
    assert run(**options).hidden == rag.status(UNRESTRICTED).hidden == 1
    assert seen(rag, STAFF) == seen(rag, UNRESTRICTED) == {"lunch", "desks"}
    assert rag.status(STAFF).documents == 2
    assert "hidden" in rag.explain(str(file), STAFF).reason
    with pytest.raises(NotFoundError):
        rag.text(str(file), STAFF)
    write(file, "pay")
    assert (run().passages, seen(rag, STAFF)) == (0, {"lunch", "desks", "pay"})
    spoil(file)
    assert run(**options, prune=True).removed == pruned


def test_a_removed_row_and_one_with_a_stray_comma_are_hidden(rag, tmp_path):
    columns = Columns(id="id", allow_groups=["team"])
    file = write(tmp_path / "t.csv", "id,text,team\n1,one,staff\n2,two,staff\n3,three,staff\n")
    rag.ingest_files([file], columns=columns)
    write(file, "id,text,team\n1,one,staff\n2,two,,board\n")
    report = refused(rag.ingest_files, [file], columns=columns, prune=True).report
    assert (report.hidden, report.removed, seen(rag, STAFF)) == (2, 0, {"one"})


def test_an_import_is_guarded_and_hides_what_is_gone(rag, tmp_path):
    def run(acl, **texts):
        vectors = {key: {"text": text, "vector": [1, 1]} for key, text in texts.items()}
        return rag.import_vectors([rows(tmp_path / "v.jsonl", **vectors)], acl, verify=False)

    run(FOR_HR, a="one", b="two")
    refused(run, Acl(["group:hr", "group:staff"]), a="one", c="three")
    assert (seen(rag, STAFF), seen(rag, HR)) == (set(), {"one"})


@pytest.mark.parametrize("mount", [".", "hr"])
def test_a_drive_that_is_not_mounted_loses_nothing_even_to_prune(rag, drive, tmp_path, mount):
    rag.ingest_files([drive], FOR_STAFF)
    (drive / mount).rename(tmp_path / "away")
    write(drive / mount / ".keep", "")
    if mount == ".":
        refused(rag.ingest_files, [drive], FOR_STAFF, prune=True)
    else:
        rag.ingest_files([drive], FOR_STAFF, prune=True)
    assert "pay" not in seen(rag, STAFF)
    assert "Nothing" in rag.notices[-1]
    shutil.rmtree(drive / mount)
    (tmp_path / "away").rename(drive / mount)
    assert rag.ingest_files([drive], FOR_STAFF).passages == 0
    assert len(seen(rag, STAFF)) == 3


def test_a_link_that_points_elsewhere_hides_its_old_target(rag, drive, tmp_path):
    (link := tmp_path / "current").symlink_to(drive / "hr")
    rag.ingest_files([link], FOR_STAFF)
    link.unlink()
    link.symlink_to(drive / "team")
    rag.ingest_files([link], FOR_STAFF)
    assert seen(rag, STAFF) == {"desks"}


def test_a_path_that_goes_back_through_a_link_prunes_no_other_folder(rag, drive, tmp_path):
    rag.ingest_files([write(tmp_path / "team/other.txt", "other").parent], FOR_STAFF)
    (tmp_path / "link").symlink_to(drive / "hr")
    rag.ingest_files([tmp_path / "link/../team"], FOR_STAFF, prune=True)
    assert seen(rag, STAFF) == {"other", "desks"}


def test_a_run_over_a_subfolder_hides_what_moved_there(rag, drive):
    rag.ingest_files([drive], rules=(rules := write(drive / "rules.yaml", CLOSED)))
    (drive / "lunch.txt").rename(drive / "hr/lunch.txt")
    rag.ingest_files([drive / "hr"], rules=rules)
    assert (seen(rag, STAFF), seen(rag, HR)) == ({"desks"}, {"lunch", "pay"})


def test_a_move_between_folders_that_are_stored_apart_hides_the_old_path(rag, drive):
    rag.ingest_files([drive / "team"], FOR_STAFF)
    (drive / "team/desks.txt").rename(drive / "hr/desks.txt")
    rag.ingest_files([drive / "hr"], FOR_HR)
    assert (seen(rag, STAFF), seen(rag, HR)) == (set(), {"desks", "pay"})


def test_a_new_path_named_alone_does_not_escape_its_folders_tenant_or_rules(rag, drive):
    rag.ingest_files([drive], Acl(tenant="acme"), rules=write(drive / "rules.yaml", CLOSED))
    new, folder = write(drive / "hr/new.txt", "new"), write(drive / "hr/27/a.txt", "a").parent
    assert "other tenants" in str(refused(rag.ingest_files, [new], FOR_HR))
    assert "group:staff" in str(refused(rag.ingest_files, [folder], IN_ACME))
    assert rag.ingest_files([new, folder], replace(FOR_HR, tenant="acme")).written == 2


def test_a_refused_row_in_a_later_file_still_revokes(rag, tmp_path):
    rag.ingest_files([rows(tmp_path / "mon.jsonl", a=own("one", "staff", "hr"))])
    refused(rag.ingest_files, [rows(tmp_path / "tue.jsonl", a=own("one", "hr"))])
    assert (seen(rag, STAFF), seen(rag, HR)) == (set(), {"one"})


def test_a_folder_can_be_stored_in_parts(rag, drive):
    for _ in range(2):
        rag.ingest_files([drive / "hr"], FOR_HR)
        rag.ingest_files([drive], FOR_STAFF, exclude=["hr"], prune=True)
        assert (seen(rag, STAFF), seen(rag, HR)) == ({"lunch", "desks"}, {"pay"})


def test_refreshing_one_file_leaves_it_to_its_folders_command(rag, drive):
    rag.ingest_files([drive], FOR_STAFF)
    rag.ingest_files([drive / "hr/pay.txt"], FOR_STAFF)
    assert rag.ingest_files([drive], FOR_STAFF, exclude=["hr"]).hidden == 1


def test_links_and_rows_of_a_file_with_a_broken_name_are_served(rag, drive):
    (drive / "team/menu.txt").symlink_to(drive / "lunch.txt")
    rows(drive / os.fsdecode(b"r\xe9.jsonl"), a="one")
    for _ in range(2):
        assert rag.ingest_files([drive], FOR_STAFF).hidden == 0
    assert "one" in seen(rag, STAFF)


def test_a_files_name_cannot_forge_a_line(rag, drive):
    write(drive / "a\nDocuments: 9 written.png", "x")
    (drive / "b\nError: forged").symlink_to("/")
    assert len(str(refused(rag.ingest_files, [drive], FOR_STAFF)).splitlines()) == 2
    assert r"b\nError" in rag.notices[0]


def test_sync_hides_a_document_whose_tenant_changed_until_that_is_meant(rag):
    def put(tenant, text="pay"):
        body = {"body": text, "groups": "staff", "tenant": tenant}
        client.index(index=source, id="1", body=body)

    client, source = rag.handle.store.cluster.client, f"{rag.index}-source"
    put("acme")
    rag.attach(SourceFields(source, text="body", allow_groups="groups", tenant="tenant"))
    for tenants in ([None, "beta"], ["beta"]):
        for tenant in tenants:
            put(tenant)
            report = rag.sync()
        assert (report.refused, report.deleted) == (1, 0)
        assert "--change-tenant" in report.examples[0].message
        assert seen(rag, STAFF) == seen(rag, OUTSIDER) == set()
    report = rag.sync(change_tenant=True)
    assert (report.refused, report.passages, seen(rag, OUTSIDER)) == (0, 0, {"pay"})


@pytest.mark.parametrize("recreated", [False, True], ids=["text renamed", "source recreated"])
@pytest.mark.parametrize(("tenant", "refused"), [("beta", 1), ("acme", 0)])
def test_a_document_that_sync_hid_comes_back_only_to_its_tenant(rag, recreated, tenant, refused):
    client, source = rag.handle.store.cluster.client, f"{rag.index}-source"
    body = {"body": "pay", "groups": "staff", "tenant": "acme"}
    client.index(index=source, id="1", body=body)
    rag.attach(SourceFields(source, text="body", allow_groups="groups", tenant="tenant"))
    if recreated:
        mappings = client.indices.get_mapping(index=source)[source]
        client.indices.delete(index=source)
        client.indices.create(index=source, body=mappings)
    else:
        client.index(index=source, id="1", body={"content": "pay"})
    for full in (False, True):
        assert (rag.sync(full=full).hidden, seen(rag, UNRESTRICTED)) == (1, set())

    client.index(index=source, id="1", body=body | {"tenant": tenant})
    assert (rag.sync().refused, seen(rag, OUTSIDER)) == (refused, set())
    assert seen(rag, STAFF) == (set() if refused else {"pay"})
    assert rag.sync(change_tenant=True).passages == 0
    assert seen(rag, OUTSIDER) == ({"pay"} if refused else set())


def test_attach_does_not_bypass_a_default_pipeline_unasked(rag):
    client, source = rag.handle.store.cluster.client, f"{rag.index}-source"
    drafts = {"filter_query": {"query": {"term": {"draft": False}}}}
    client.search_pipeline.put(id=source, body={"request_processors": [drafts]})
    client.index(index=source, id="1", body={"body": "pay", "draft": True})
    client.indices.put_settings(index=source, body={"index.search.default_pipeline": source})
    fields = SourceFields(source, text="body", all_public=True)
    with pytest.raises(InputError, match=r"default search pipeline.*--trust-acl-fields"):
        rag.attach(fields)
    assert rag.attach(fields, trust_acl_fields=True).written == rag.attach(fields).written + 1
    client.search_pipeline.delete(id=source)


@pytest.fixture
def corpora(rag, opensearch_url):
    names = [f"{rag.index}-{year}" for year in (1, 2)]
    with Rag(names[0], url=opensearch_url) as one, Rag(names[1], url=opensearch_url) as two:
        yield one, two


@pytest.mark.parametrize("revoke", [Rag.delete, lambda rag, id: rag.set_acl(id, FOR_HR)])
def test_a_swap_does_not_undo_a_revocation_even_by_way_of_a_third_corpus(rag, corpora, revoke):
    lunch, pay = (Document(name, name, acl=FOR_STAFF) for name in ("lunch", "pay"))
    for each, documents in zip((rag, *corpora), ([pay], [lunch], [lunch, pay]), strict=True):
        each.ingest(documents)
    revoke(rag, "pay")
    for _ in range(2):
        with pytest.raises(ConflictError, match=r"'pay'.*1 would open to group:staff.*--widen"):
            rag.swap_to(corpora[1].index)
        rag.swap_to(corpora[0].index)
    rag.swap_to(corpora[1].index, widen=True)
    assert seen(rag, STAFF) == {"lunch", "pay"}


@pytest.mark.parametrize("deleted", [True, False])
def test_a_swap_does_not_undo_a_revocation_in_a_copy_of_the_folder(rag, corpora, drive, deleted):
    rag.ingest_files([drive], FOR_STAFF)
    corpora[0].ingest_files([shutil.copytree(drive, drive.with_name("copy"))], FOR_STAFF)
    if deleted:
        rag.delete(str(drive / "hr/pay.txt"))
    else:
        rag.ingest_files([drive], replace(FOR_STAFF, deny=["group:temps"]))
    with pytest.raises(ConflictError, match=r"copy/hr/pay\.txt"):
        rag.swap_to(corpora[0].index)


def test_a_revocation_just_before_a_swap_turns_it_back(rag, corpora, monkeypatch):
    def late(*arguments, point=index_versions.point):
        monkeypatch.undo()
        rag.delete("pay")
        point(*arguments)

    for each in (rag, corpora[0]):
        each.ingest([Document("pay", "pay", acl=FOR_STAFF)])
    monkeypatch.setattr(index_versions, "point", late)
    with pytest.raises(ConflictError):
        rag.swap_to(corpora[0].index)
    assert seen(rag, STAFF) == set()
