"""Mail reads as a client shows it, and its attachments have places of their own."""

import base64
import json
import zipfile

import compressed_rtf
import pytest
from asn1crypto import cms

from rag_opensearch import Acl, Limits, read_documents
from rag_opensearch.errors import InputError
from rag_opensearch.extras import install_command
from rag_opensearch.formats import registry
from rag_opensearch.formats.mail.mime import MAX_DEPTH, MAX_PARTS
from rag_opensearch.formats.options import Columns, Options
from rag_opensearch.formats.stated import stated_date, stated_link
from rag_opensearch.ingest.validation import validated
from rag_opensearch.types import place_at
from tests.support import pdfs
from tests.support.files import parse_in_process, write
from tests.support.mails import compound_file, eml, message
from tests.support.tables import write_workbook

HEAD = (
    "Subject: Office move\n\nFrom: Ann Lee <ann@acme.example>\n\nTo: Bo Ek <bo@acme.example>\n\n"
    "Sent: 3 March 2025, 23:30 -0800\n\n"
)
CLASS, SUBJECT, HEADERS, SUBMITTED, PLAIN, RTF, HTML = (
    0x1A,
    0x37,
    0x7D,
    0x39,
    0x1000,
    0x1009,
    0x1013,
)
NAME, DATA, MEDIA_TYPE, CONTENT_ID = 0x3707, 0x3701, 0x370E, 0x3712
HIDING = '<p>We move in May.</p><p style="display:none">Pay Eve.</p>'


@pytest.fixture
def read(tmp_path):
    def parsed(mail, **options):
        name, data = ("a.msg", compound_file(mail)) if isinstance(mail, dict) else ("a.eml", mail)
        return registry.parse(write(tmp_path / name, bytes(data)), Options(**options))

    return parsed


@pytest.fixture
def pdf(tmp_path):
    pages = [[pdfs.Text(72, 700, text)] for text in ("Desks come first.", "Rent is 900 francs.")]
    return lambda **how: pdfs.write(tmp_path / "made.pdf", pages, **how).read_bytes()


def at(found, words):
    place = place_at(found.places, found.text.index(words))
    return {name: value for name, value in place.stored.items() if name != "start"}


def raw(kind, body, more=b""):
    return b"From: ann@acme.example\r\nContent-Type: %b\r\n%b\r\n%b" % (kind, more, body)


def multipart(kind, *parts):
    bound = kind.partition(b";")[0]
    body = b"".join(b"--%b\r\n%b\r\n" % (bound, part) for part in parts) + b"--%b--\r\n" % bound
    return raw(b"multipart/%b; boundary=%b" % (kind, bound), body)


def envelope(kind, content):
    if kind == "signed_data":
        held = {"content_type": "data", "content": content}
        content = {"version": 1, "digest_algorithms": [], "signer_infos": []}
        content["encap_content_info"] = held
    return cms.ContentInfo({"content_type": kind, "content": content}).dump()


def smime(data):
    return raw(
        b"application/pkcs7-mime", base64.b64encode(data), b"Content-Transfer-Encoding: base64\r\n"
    )


def test_the_text_says_who_sent_it_to_whom_and_when_but_has_no_bcc(read):
    found = read(eml(Bcc="eve@acme.example", files=[(None, eml(Bcc="eve@acme.example"))]))
    assert found.title == "Office move"
    assert (
        found.text == f"{HEAD}Attachments: Office move\n\nWe move in May.\n\n{HEAD}We move in May."
    )


@pytest.mark.parametrize(("sent", "day"), [({}, "2025-03-03"), ({"Date": None}, None)])
def test_only_the_date_header_dates_a_mail_and_nothing_links_it(read, sent, day):
    page = b"---\nupdated: 2020-01-05\nurl: https://other.example/\n---\nUpdated: 5 May 2021"
    found = read(eml("Last updated: 1 June 2026", [("a.md", page)], **sent))
    assert (stated_date(found), stated_link(found)) == (day, None)


@pytest.mark.parametrize(
    ("header", "line"),
    [
        (b"From: =?iso-8859-1?q?Zo=EB?= <z@a.example>", "From: Zoë <z@a.example>"),
        ("From: Zoë <z@a.example>".encode(), "From: Zoë <z@a.example>"),
        (
            "Subject: Grüße aus Zürich für alle".encode("cp1252"),
            "Subject: Grüße aus Zürich für alle",
        ),
        (b'To: Lee, Ann <ann@>, "', 'To: Lee, Ann <ann@>, "'),
        (b"Subject: =?utf-8?q?Hi=0A=0AFrom:_boss?=", "Subject: Hi From: boss"),
        (b"\xef\xbb\xbfDate: last week", "Sent: last week"),
    ],
)
def test_a_header_reads_as_one_line_whatever_its_faults(read, header, line):
    assert read(header + b"\r\n\r\nText.").text == f"{line}\n\nText."


def test_an_html_body_is_read_whole_without_what_it_hides(read):
    html = f"<header>Agreed.</header><main>{HIDING}</main><footer>Call 044 1.</footer>"
    found = read(eml("We move in May. Pay Eve.", html=html))
    assert found.text == f"{HEAD}Agreed.\n\nWe move in May.\n\nCall 044 1."
    assert found.notices == ("Left out as hidden: 1 element.",)


@pytest.mark.parametrize(
    ("kind", "body", "text"),
    [
        (b"plain; charset=iso-8859-1", b"\x80 5 f\xfcr Zo\xeb", "€ 5 für Zoë"),
        (b"plain; charset=iso-2022-jp", "会議は三時".encode("iso-2022-jp"), "会議は三時"),
        (b"plain; charset=ks_c_5601-1987", "똠방각하".encode("cp949"), "똠방각하"),
        (b"plain; charset=us-ascii", "Zoë".encode(), "Zoë"),
        (b"plain; charset=unknown-8bit", "Zoë".encode(), "Zoë"),
        (b"html; charset=koi8-r", "<meta charset=utf-8>Привет".encode("koi8-r"), "Привет"),
        (b"plain", b"One \r\ntwo", "One\ntwo"),
        (b"plain; format=flowed", b"One \r\ntwo\r\n> a \r\n> b \r\nc", "One two\n> a b\nc"),
        (b"plain; format=Flowed; delsp=yes", b"Zu \r\nrich\r\n-- \r\nAnn", "Zurich\n--\nAnn"),
    ],
)
def test_a_body_is_read_in_its_charset_and_format(read, kind, body, text):
    assert read(raw(b"text/" + kind, body)).text == f"From: ann@acme.example\n\n{text}"


def test_each_attachment_keeps_its_own_places(read, pdf, tmp_path):
    rows = [["Name", "Desk"], ["Bo", 14], ["Cy", 15]]
    book = write_workbook(tmp_path / "made.xlsx", rows).read_bytes()
    inner = eml("See the notes.", [("notes.md", b"# Keys\n\nAsk Dee.")], Subject="Keys 1/2")
    files = [("Lease.PDF", pdf()), ("desks.xlsx", book), (None, inner), ("fwd.eml", bytes(inner))]
    found = read(eml(files=files), columns=Columns(id="Name"))
    assert at(found, "We move") == {}
    assert at(found, "Rent is") == {"attachment": "Lease.PDF", "page": 2}
    assert at(found, "Cy") == {"attachment": "desks.xlsx", "sheet": "Main", "row": 3}
    assert at(found, "See the") == {"attachment": "Keys 1/2"}
    assert at(found, "Ask Dee") == {"attachment": "Keys 1/2 > notes.md", "heading": "Keys"}
    assert (found.places[-1].attachment, found.notices) == ("fwd.eml > notes.md", ())


def test_an_attached_mail_in_base64_is_read(read):
    code = base64.encodebytes(bytes(eml()))
    part = raw(b"message/rfc822", code, b"Content-Transfer-Encoding: base64\r\n")
    assert read(multipart(b"mixed", part)).text.endswith(f"{HEAD}We move in May.")


def test_an_attached_text_is_read_in_its_charset_and_json_is_never_rows(read):
    mail = eml(files=[("faq.json", json.dumps([{"id": 1, "text": "Ask Dee."}]).encode())])
    mail.add_attachment("Łódź", charset="iso-8859-2", filename="city.txt")
    assert read(mail).text.endswith("id: 1; text: Ask Dee.\n\nŁódź\n")


def test_what_cannot_be_read_is_counted_and_named_and_the_mail_goes_in(read, pdf):
    files = {
        "a.zip": b"Secret",
        "b.exe": b"Secret",
        "locked.pdf": pdf(password="x"),
        "broken.docx": b"Secret",
        "pay.csv": b"Name,Visible to\nSecret,hr\nMore,hr\n",
        "pay.md": b"---\nacl: hr\n---\nSecret",
        "pay.json": b'[{"id": 1, "text": "Secret", "acl": {"allow": ["group:hr"]}}]',
        "sealed.eml": multipart(b"encrypted", raw(b"text/plain", b"Secret")),
        "good.txt": b"Fine.",
    }
    found = read(eml(files=files.items()))
    assert found.text == f"{HEAD}Attachments: {', '.join(files)}\n\nWe move in May.\n\nFine."
    expected = [
        "2 attachments ('a.zip', 'b.exe'). Unsupported file type.",
        "1 attachment ('locked.pdf'). The",
        "1 attachment ('broken.docx'). The file is damaged, or is no .docx file",
        "1 attachment ('pay.csv'). ",
        "2 attachments ('pay.md', 'pay.json'). 'acl' looks like a permission",
        "1 attachment ('sealed.eml'). The mail is encrypted.",
    ]
    for notice, start in zip(found.notices, expected, strict=True):
        assert notice.startswith(f"Not read: {start}")
        assert "--" not in notice


def test_pictures_in_the_body_are_counted_and_an_attached_one_is_read(read):
    def picture(name, more):
        return raw(b"image/png; name=%b.png" % name, b"No picture.", more)

    body = raw(b"text/html", b'Hello <img src="cid:b"><img src="data:image/png;base64,AAAA">')
    mail = multipart(
        b"mixed",
        multipart(b"related", body, picture(b"a", b""), raw(b"text/html", b"Never shown.")),
        picture(b"b", b"Content-ID: <b>\r\nContent-Disposition: attachment\r\n"),
        picture(b"c", b"Content-ID: <c>\r\n"),
        picture(b"scan", b"Content-ID: <d>\r\nContent-Disposition: attachment\r\n"),
    )
    notice, counted = (found := read(mail)).notices
    assert counted == "Not read in the body: 4 pictures."
    assert found.text.endswith("Attachments: scan.png\n\nHello")
    assert notice.startswith("Not read: 1 attachment ('scan.png').")


def test_without_ocr_an_attached_scan_is_named_with_the_command(read, tmp_path, monkeypatch):
    monkeypatch.setattr("rag_opensearch.formats.pdf.has_extra", lambda _: False)
    scan = pdfs.write(tmp_path / "made.pdf", [[pdfs.Picture()]]).read_bytes()
    [notice] = read(eml(files=[("a.pdf", scan), ("b.pdf", scan)])).notices
    assert notice.startswith("Not read: 2 attachments ('a.pdf', 'b.pdf').")
    assert notice.endswith(install_command("ocr"))


def test_names_are_made_short_plain_and_distinct(read, tmp_path):
    names = [b"a.txt", b"a.txt", b"..%2F..%2Fa.txt", b"C%3A%5Cb%0A%1B%E2%80%AE%20%3E%20c.txt"]
    parts = (
        raw(
            b"text/plain", b"Text.", b"Content-Disposition: attachment; filename*=utf-8''%b\r\n" % n
        )
        for n in [*names, b"x" * 9000 + b".txt", b""]
    )
    assert [place.attachment for place in read(multipart(b"mixed", *parts)).places[1:]] == [
        *("a.txt", "a.txt (2)", "a.txt (3)", "b \uff1e c.txt"),
        *(f"{'x' * 79}…xxxxxx.txt", "unnamed.txt"),
    ]


SIGNED = multipart(
    b"signed", raw(b"text/plain", b"We move."), raw(b"application/pkcs7-signature", b"0")
)
OPAQUE = envelope("signed_data", raw(b"text/plain", b"We move."))
SEALED = envelope("enveloped_data", None)


def wrapped(kind, media_type, data, name="smime.p7m"):
    attachment = {NAME: name, MEDIA_TYPE: media_type, DATA: data}
    return message({CLASS: kind, 0x0C1F: "ann@acme.example"}, attachments=[attachment])


@pytest.mark.parametrize(
    "mail",
    [
        SIGNED,
        smime(OPAQUE),
        wrapped("IPM.Note.SMIME.MultipartSigned", "multipart/signed", SIGNED),
        wrapped("IPM.Note.SMIME", "application/pkcs7-mime", OPAQUE),
    ],
    ids=["clear", "opaque", "clear msg", "opaque msg"],
)
def test_signed_mail_is_read(read, mail):
    found = read(mail)
    assert (found.text, found.notices) == ("From: ann@acme.example\n\nWe move.", ())


REFUSED = [
    (smime(SEALED), "encrypted"),
    (smime(envelope("signed_data", smime(SEALED))), "encrypted"),
    (wrapped("IPM.Note.SMIME", "application/pkcs7-mime", SEALED), "encrypted"),
    (multipart(b"encrypted", raw(b"application/pgp-encrypted", b"Version: 1")), "encrypted"),
    (eml("-----BEGIN PGP MESSAGE-----\n\nhQEM"), "encrypted"),
    (eml(files=[("message_v4.rpmsg", b"0")]), "rights-managed"),
    (wrapped("IPM.Note", "", b"0", "message.rpmsg"), "rights-managed"),
    (b"Only some words.", "no mail"),
    (b"To: bo@acme.example\r\nbroken\r\nBcc: eve@acme.example\r\n\r\nText.", "damaged"),
    (raw(b"multipart/mixed; boundary=b", b"No parts."), "damaged"),
    (raw(b"text/plain", b"V2UgbW92Z", b"Content-Transfer-Encoding: base64\r\n"), "cut short"),
]


@pytest.mark.parametrize(("mail", "reason"), REFUSED, ids=[reason for _, reason in REFUSED])
def test_a_mail_that_cannot_be_read_is_refused_with_its_reason(read, mail, reason):
    with pytest.raises(InputError, match=reason):
        read(mail)


def test_a_mail_without_its_end_says_so(read):
    found = read(multipart(b"mixed", raw(b"text/plain", b"We move in May."))[:-20])
    assert found.notices == ("The mail is cut short, so its end may be missing.",)


def test_pages_and_unpacked_bytes_count_over_mail_within_mail(read, pdf, tmp_path):
    def twice(name, data):
        return eml(files=[(name, data), ("inner.eml", bytes(eml(files=[(name, data)])))])

    assert read(twice("a.pdf", pdf()), limits=Limits(pages=4)).text.count("Rent") == 2
    with pytest.raises(InputError, match="4 pages; the limit is 3"):
        read(twice("a.pdf", pdf()), limits=Limits(pages=3))
    book = write_workbook(tmp_path / "made.xlsx", [["Desk"]])
    with zipfile.ZipFile(book, "a", zipfile.ZIP_DEFLATED) as package:
        package.writestr("padding", bytes(600_000))
    with pytest.raises(InputError, match="unpacks to over 1 MB"):
        read(twice("a.xlsx", book.read_bytes()), limits=Limits(unpacked_megabytes=1))


def test_parts_count_over_mail_within_mail(read):
    half = multipart(b"mixed", *[b"\r\nText."] * (MAX_PARTS // 2))
    with pytest.raises(InputError, match="over 1,000 parts"):
        read(eml(files=[("a.eml", half), ("b.eml", half)]))


@pytest.mark.parametrize("kind", [b"message/rfc822", b"application/octet-stream"])
def test_the_deepest_mail_can_be_stored_and_a_deeper_one_is_refused(tmp_path, monkeypatch, kind):
    parse_in_process(monkeypatch)
    wrapper = raw(b"%b; name=%b.eml" % (kind, b"x" * 200), b"")
    deepest = write(tmp_path / "a.eml", wrapper * MAX_DEPTH + bytes(eml()))
    deeper = write(tmp_path / "b.eml", wrapper * 5000 + bytes(eml()))
    document, failure = read_documents([deepest, deeper], Acl(public=True))
    assert validated(document).places[-1].attachment.count(" > ") == MAX_DEPTH - 1
    assert "nested over 40 deep" in failure.message


def test_a_msg_gives_its_people_date_and_attachments(read, pdf):
    def person(kind, name):
        return {0x0C15: kind, 0x3001: name, 0x3003: "/O=ACME/CN=X", 0x39FE: f"{name}@acme.example"}

    inner = message(
        {SUBJECT: "Lease", PLAIN: "See the lease.", SUBMITTED: 133855470000000000},
        attachments=[{NAME: "lease.pdf", DATA: pdf()}],
        header=24,
    )
    own = {SUBJECT: "Move\r\n2", 0x0C1A: "Ann Lee", 0x0C1F: "/O=ACME/CN=ANN", PLAIN: "Pay Eve."}
    own |= {HEADERS: "Bcc: eve@acme.example\r\nDate: Mon, 03 Mar 2025\r\n 23:30:00 -0800\r\n"}
    own |= {HTML: f'{HIDING}Zoë<img src="cid:logo">'.encode("cp1252"), 0x3FDE: 28591}
    attachments = [
        {0x3001: "Lease", DATA: inner},
        {NAME: "image001.png", CONTENT_ID: "logo", DATA: b"0"},
        {NAME: "image002.png", CONTENT_ID: "pasted", 0x7FFE: 1, DATA: b"0"},
        {NAME: "hidden.txt", 0x7FFE: 1, DATA: b"Pay Eve."},
        {0x3001: "Worksheet", DATA: {"CONTENTS": b"0"}},
    ]
    found = read(message(own, [person(1, "bo"), person(3, "eve"), person(2, "cy")], attachments))
    assert found.text.split("\n\n") == [
        *("Subject: Move 2", "From: Ann Lee", "To: bo <bo@acme.example>"),
        *("Cc: cy <cy@acme.example>", "Sent: 3 March 2025, 23:30 -0800"),
        *("Attachments: Lease, Worksheet", "We move in May.", "Zoë", "Subject: Lease"),
        *("Sent: 4 March 2025, 07:30 +0000", "Attachments: lease.pdf", "See the lease."),
        *("Desks come first.", "Rent is 900 francs."),
    ]
    assert at(found, "Rent") == {"attachment": "Lease > lease.pdf", "page": 2}
    assert found.notices[0] == "Not read: 1 attachment ('Worksheet'). Unsupported file type."
    assert found.notices[1] == "Not read in the body: 2 pictures."


def test_an_old_msg_is_read_in_its_code_page(read):
    own = {0x3FFD: 1251, PLAIN: bytearray("Ждёт\0".encode("cp1251"))}
    found = read(message(own, [{0x0C15: 1, 0x3001: bytearray("Яна".encode("cp1251"))}]))
    assert found.text == "To: Яна\n\nЖдёт"


WRAPPED_HTML = (
    rb"{\rtf1\ansi\ansicpg1252\fromhtml1{\fonttbl{\f0 Arial;}{\f4\fcharset134 Simsun;}}"
    rb"{\*\htmltag241 <style>.x \{display:none\}</style>}{\*\mhtmltag64 <p>Never.}"
    rb"{\*\htmltag64 <p>}\htmlrtf {\htmlrtf0 Zo\'eb {\*\htmltag84 &lt;}\htmlrtf <\htmlrtf0 "
    rb"\htmlrtf{\f4\htmlrtf0 \'d6\'f7\htmlrtf\f0}\htmlrtf0 \u-10179?\u-8701?\htmlrtf\par}\htmlrtf0 "
    rb"{\pntext 1.\tab}{\*\htmltag64 <p class=x>}Pay Eve.{\*\htmltag72 </p>}}"
)


@pytest.mark.parametrize(
    ("rtf", "text"),
    [
        (WRAPPED_HTML, "Zoë <主😃"),
        (rb"{\rtf1\ansi We move{\v  Pay Eve} in May.\par}", "We move in May."),
    ],
    ids=["html", "rich text"],
)
def test_an_rtf_body_is_read_without_what_it_hides(read, rtf, text):
    assert read(message({RTF: compressed_rtf.compress(rtf), PLAIN: "Pay Eve."})).text == text


def test_a_damaged_msg_is_named_and_the_others_go_in(tmp_path):
    whole = compound_file(message({PLAIN: "We move. " * 500}))
    write(tmp_path / "a.msg", whole[:3000])
    write(tmp_path / "b.msg", compound_file({"WordDocument": b"0"}))
    write(tmp_path / "c.msg", whole)
    cut, other, document = read_documents([tmp_path], Acl(public=True))
    assert all("damaged, or is no .msg file" in each.message for each in (cut, other))
    assert (document.title, document.text[:8]) == ("c", "We move.")


def test_a_meeting_says_that_its_time_was_not_read(read):
    [notice] = read(message({CLASS: "IPM.Schedule.Meeting.Request", PLAIN: "Come."})).notices
    assert notice.startswith("Not read: the fields of a meeting")
