"""Questions in other languages, from a document to an answer, with English models and others."""

# ruff: noqa: RUF001

import uuid

import pytest

from rag_opensearch import Acl, Decoding, Document, Principal, Rag
from rag_opensearch.types import UNKNOWN_TEXT

ANN = Principal("ann", ["staff"])
TEXTS = {
    "办公室": "上海办公室位于浦东新区世纪大道100号。访客必须在前台登记。办公室晚上九点关门。",
    "VPN": "连接 VPN 的步骤如下：\n\n1. 安装客户端。\n2. 输入服务器地址。\n3. 用工号登录。",
    "在宅勤務": "通信費は月額です。在宅勤務は週に三日までです。ただし、試用期間中は不可です。",
    "휴가 규정": "정규직 직원은 매년 15일의 연차 휴가를 받습니다. 육아 휴직은 최대 1년입니다.",
    "Столовая": "Столовая расположена на втором этаже. Обед стоит 350 рублей.",
    "المكتب": "يقع مكتب الشركة في الرياض. يفتح المكتب في الساعة الثامنة صباحاً.",
    "Wahlen": "Die Wahlen zum Betriebsrat finden alle fünf Jahre statt, und sie sind geheim.",
    "Büro": "Das Büro in Zürich liegt an der Bahnhofstraße 12. Es öffnet um acht Uhr.",
}


@pytest.fixture(scope="module", params=["default", "multilingual"])
def rag(request, opensearch_url):
    with Rag(f"test-{uuid.uuid4().hex[:12]}", url=opensearch_url, profile=request.param) as rag:
        staff = Acl(allow=["group:staff"])
        rag.ingest([Document(title, text, title, acl=staff) for title, text in TEXTS.items()])
        yield rag
        rag.drop()


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("办公室几点关门？", "办公室晚上九点关门。"),
        ("怎么连接 VPN？", "1. 安装客户端。\n2. 输入服务器地址。\n3. 用工号登录。"),
        (
            "在宅勤務は週に何日までですか？",
            "在宅勤務は週に三日までです。ただし、試用期間中は不可です。",
        ),
        ("연차 휴가는 며칠인가요?", "정규직 직원은 매년 15일의 연차 휴가를 받습니다."),
        ("Сколько стоит обед?", "Обед стоит 350 рублей."),
        ("متى يفتح المكتب؟", "يفتح المكتب في الساعة الثامنة صباحاً."),
        ("Wo liegt das Büro in Zurich?", "Bahnhofstraße 12"),
    ],
    ids=["zh", "zh steps", "ja", "ko", "ru", "ar", "de"],
)
def test_the_answer_is_in_the_passages_own_words(rag, question, expected):
    answer = rag.ask(question, ANN)
    assert expected in answer.text
    assert UNKNOWN_TEXT not in repr(answer)
    assert answer.citations
    assert all(TEXTS[c.doc_id][c.start : c.end] == c.quote for c in answer.citations)


@pytest.mark.parametrize(
    "question",
    ["北京办公室在哪里？", "富士山の高さは？", "Сколько стоит парковка?", "Wer leitet das Büro?"],
    ids=["zh", "ja", "ru", "de"],
)
def test_what_no_passage_tells_is_declined(rag, question):
    assert rag.ask(question, ANN).abstained


def test_a_phrase_is_copied_and_not_translated(rag):
    short = Decoding(length="short", abstain=False)
    answer = rag.ask("Wie oft finden die Wahlen statt?", ANN, decoding=short)
    assert (answer.text, len(answer.citations)) == ("alle fünf Jahre", 1)


def test_a_claim_that_the_checker_cannot_read_is_not_settled(rag):
    verdict = rag.verify("يقع مكتب الشركة في جدة.", ANN)
    assert (verdict.label, verdict.citations) == ("not_enough_information", [])
