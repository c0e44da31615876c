"""The paper's index hot-swap: one running `Rag`, two dated corpora, and no training."""

from benchmarks.support.harness import ASKER, DATA, SHORT, STAFF_ONLY, Run, saved_whole, table
from rag_opensearch import Document, Rag
from rag_opensearch.evaluation.metrics import exact_match

ARGUMENTS = DATA
YEARS = (2016, 2018)
# Who held each office on 20 December of those years.
HOLDERS = {
    "President of Angola": ("José Eduardo dos Santos", "João Lourenço"),
    "Prime Minister of Australia": ("Malcolm Turnbull", "Scott Morrison"),
    "Chancellor of Austria": ("Christian Kern", "Sebastian Kurz"),
    "President of Chile": ("Michelle Bachelet", "Sebastián Piñera"),
    "President of Colombia": ("Juan Manuel Santos", "Iván Duque"),
    "President of Ecuador": ("Rafael Correa", "Lenín Moreno"),
    "Prime Minister of Ethiopia": ("Hailemariam Desalegn", "Abiy Ahmed"),
    "President of France": ("François Hollande", "Emmanuel Macron"),
    "President of Germany": ("Joachim Gauck", "Frank-Walter Steinmeier"),
    "President of India": ("Pranab Mukherjee", "Ram Nath Kovind"),
    "Taoiseach of Ireland": ("Enda Kenny", "Leo Varadkar"),
    "Prime Minister of Italy": ("Paolo Gentiloni", "Giuseppe Conte"),
    "President of Liberia": ("Ellen Johnson Sirleaf", "George Weah"),
    "Prime Minister of Malaysia": ("Najib Razak", "Mahathir Mohamad"),
    "President of Mexico": ("Enrique Peña Nieto", "Andrés Manuel López Obrador"),
    "Prime Minister of New Zealand": ("Bill English", "Jacinda Ardern"),
    "Prime Minister of Pakistan": ("Nawaz Sharif", "Imran Khan"),
    "President of Peru": ("Pedro Pablo Kuczynski", "Martín Vizcarra"),
    "Prime Minister of Poland": ("Beata Szydło", "Mateusz Morawiecki"),
    "President of South Africa": ("Jacob Zuma", "Cyril Ramaphosa"),
    "Prime Minister of Spain": ("Mariano Rajoy", "Pedro Sánchez"),
    "Secretary-General of the United Nations": ("Ban Ki-moon", "António Guterres"),
    "President of the United States": ("Barack Obama", "Donald Trump"),
    "President of Zimbabwe": ("Robert Mugabe", "Emmerson Mnangagwa"),
}


def corpus(column: int) -> list[Document]:
    return [
        Document(office, f"The {office} is {names[column]}.", office, acl=STAFF_ONLY)
        for office, names in HOLDERS.items()
    ]


def scores(rag: Rag) -> list[int]:
    """How many answers are each year's holder."""
    answers = rag.ask_many([f"Who is the {office}?" for office in HOLDERS], ASKER, decoding=SHORT)
    pairs = list(zip(answers, HOLDERS.values(), strict=True))
    return [
        sum(bool(exact_match(answer.text, [names[column]])) for answer, names in pairs)
        for column in range(len(YEARS))
    ]


@saved_whole
def main(run: Run) -> None:
    with (
        run.scratch("leaders-2016") as earlier,
        run.scratch("leaders-2018") as later,
        run.scratch("leaders") as rag,
    ):
        rows = []
        for column, dated in enumerate((earlier, later)):
            dated.ingest(corpus(column))
            rag.swap_to(dated.index)
            rows.append([YEARS[column], *scores(rag)])
    print(f"{len(HOLDERS)} questions")
    table(["Corpus served", *(f"Answers of {year}" for year in YEARS)], rows)
