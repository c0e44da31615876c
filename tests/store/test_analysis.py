"""Search by words in other languages and Unicode forms, and an index's language."""

import unicodedata

import pytest

from rag_opensearch.errors import IncompatibleIndexError, InputError
from rag_opensearch.settings import LANGUAGES, Chunking, IndexSettings
from rag_opensearch.store.analysis import configure_analysis
from rag_opensearch.store.layout import definition
from rag_opensearch.store.lexical import asked_words
from rag_opensearch.text import words
from tests.support.store import ANN, doc


def decomposed(text):
    return unicodedata.normalize("NFD", text)


SAME = [
    ("Zürich", "Zurich"),
    ("café", decomposed("café")),
    ("crème", "creme", decomposed("CRÈME")),
    ("Nguyễn", "nguyen", decomposed("Nguyễn")),
    ("Straße", "STRASSE"),
    ("İzmir", "izmir"),
    ("o\ufb03ce", "office"),
    ("Ur\xadlaub", "Urlaub"),
    ("\uff36\uff30\uff2e\uff17", "vpn7"),
    ("٢٠٢٥", "2025"),
    ("ガイド", "ｶﾞｲﾄﾞ", decomposed("ガイド")),
    ("ぶどう", decomposed("ぶどう")),
    ("\u2f47\u2f8f", "日行"),
    ("한국", decomposed("한국")),
    ("ΟΔΟΣ", "οδός", decomposed("οδός")),
    ("ёлка", "елка", decomposed("ёлка")),
    ("чайник", decomposed("чайник"), "ча\u0301йник"),
    ("إِجَازَة", "إجازة", "\ufe87\ufe9f\ufe8e\ufeaf\ufe93"),
    ("שָׁלוֹם", "שלום"),
    ("\u095bमीन", "ज\u093cमीन"),
    ("கொடு", decomposed("கொடு")),
]
DIFFERENT = [("कम", "काम"), ("दिन", "दीन"), ("कर्म", "करम"), ("ป่า", "ป้า"), ("ガス", "カス")]
# Each question's passage, and one with the same characters in other words.
UNSPACED = {
    "上海": ("办公室位于上海浦东", "船在海上"),
    "京都へ": ("支社は京都にある", "都と京"),
    "サーバーの場所": ("メールサーバーは地下", "バーとサウナ"),
    "휴가는 며칠": ("직원에게 휴가를 준다", "휴대폰 가격"),
    "책은": ("직원이 책을 읽는다", "정원 가꾸기"),
    "วันลากี่วัน": ("พนักงานมีวันลาสิบวัน", "ราคาปลา"),
}


@pytest.fixture(scope="module")
def corpus(shared_site):
    texts = {text for group in (*SAME, *DIFFERENT, *UNSPACED.values()) for text in group}
    shared_site.ingest(*(doc(text, text) for text in texts))
    return shared_site


def found(site, question):
    return [hit.doc_id for hit in site.search(ANN, question).lexical]


def matched(site, query, text):
    return {hit.doc_id for hit in site.search(ANN, "?", 200, {query: {"text": text}}).dense}


@pytest.mark.parametrize("forms", SAME, ids=ascii)
def test_each_form_of_a_word_finds_the_others(corpus, forms):
    for form in forms:
        assert set(found(corpus, form)[: len(forms)]) == set(forms)
        assert matched(corpus, "match_phrase", form) == set(forms)


@pytest.mark.parametrize("pair", DIFFERENT, ids=ascii)
def test_a_mark_that_makes_another_word_is_kept(corpus, pair):
    for word, other in (pair, pair[::-1]):
        assert other not in found(corpus, word)
        assert matched(corpus, "match_phrase", word) == {word}
        assert words(word) != words(other)


@pytest.mark.parametrize("question", UNSPACED, ids=ascii)
def test_a_word_is_found_where_no_space_ends_it(corpus, question):
    assert found(corpus, question)[0] == UNSPACED[question][0]


def test_a_filter_matches_whole_words_and_no_lone_syllable(corpus):
    leave, kettle = UNSPACED["휴가는 며칠"][0], "чайник"
    assert matched(corpus, "match", "휴가") == {leave}
    assert {leave, kettle} < matched(corpus, "match", "휴가 чайник")
    for words_asked, expected in ("the 직원 휴가", {leave}), ("휴가 чайник", set()):
        assert matched(corpus, "match", {"query": words_asked, "operator": "AND"}) == expected


def test_highlights_keep_their_place(corpus):
    body = {"query": {"match_phrase": {"text": "휴가"}}, "highlight": {"fields": {"text": {}}}}
    [hit] = corpus.client.search(index=corpus.name, body=body)["hits"]["hits"]
    assert hit["highlight"]["text"][0].replace("</em><em>", "") == "직원에게 <em>휴가</em>를 준다"


def test_english_has_the_terms_that_it_had(corpus):
    text = "The COMPANY'S policies aren't for Ann\u2019s 2.5 running-shoes, e.g. U.S.A. x_y a@b.org"
    old, new = (
        corpus.client.indices.analyze(index=corpus.name, body={"analyzer": name, "text": text})
        for name in ("english", "words")
    )
    assert new == old


def test_a_long_question_keeps_its_words_before_their_parts():
    many = [chr(0xAC00 + 28 * n) + chr(0xAC00 + 28 * n + 4) + "는" for n in range(80)]
    assert [*asked_words(" ".join(many))][:80] == many


INFLECTED = {
    "arabic": ("الموظفون", "موظف"),
    "czech": ("zaměstnancích", "zaměstnance"),
    "dutch": ("kosten", "kost"),
    "finnish": ("Helsingissä", "Helsingistä"),
    "french": ("L'employée", "employes"),
    "german": ("Häusern", "Haus"),
    "greek": ("υπαλληλων", "ΥΠΑΛΛΗΛΟΣ"),
    "hindi": ("किताबें", "किताब"),
    "hungarian": ("házból", "házak"),
    "italian": ("dell'azienda", "aziende"),
    "portuguese": ("informações", "informação"),
    "romanian": ("angajaților", "angajații"),
    "russian": ("отпуском", "отпуска"),
    "spanish": ("vacaciones", "vacación"),
    "swedish": ("böckerna", "böcker"),
    "turkish": ("İŞÇİLERİN", "işçiler"),
}


@pytest.mark.parametrize("language", [*LANGUAGES.values(), "none"])
def test_every_language_has_its_filters_on_this_cluster(corpus, language):
    body = definition("passages")
    configure_analysis(body, language)
    analysis = body["settings"]["analysis"]
    chain = [analysis["filter"].get(name, name) for name in analysis["analyzer"]["words"]["filter"]]
    text = INFLECTED.get(language, ("Zoë", "zoe"))
    asked = {"tokenizer": "standard", "filter": chain, "text": text}
    first, second = corpus.client.indices.analyze(body=asked)["tokens"]
    assert first["token"] == second["token"]


def test_an_index_stems_and_skips_the_words_of_its_language(blank):
    identity = blank.encoder.identity
    blank.store.create(identity, Chunking(), IndexSettings(language="de"))
    blank.ingest(doc("houses", "In den Häusern für Gäste"), doc("city", "Zürich"))
    assert [found(blank, each) for each in ("Haus", "Zuerich", "für den")] == [
        ["houses"],
        ["city"],
        [],
    ]
    assert blank.store.create(identity, Chunking(), IndexSettings(language="German"))
    with pytest.raises(IncompatibleIndexError, match=r"language french.*`reindex`"):
        blank.store.create(identity, Chunking(), IndexSettings(language="fr-CH"))


@pytest.mark.parametrize("name", ["Klingon", "", 7])
def test_an_unknown_language_lists_the_choices(name):
    with pytest.raises(InputError, match=r"Unknown language.*german \(de\).*use none"):
        IndexSettings(language=name)
