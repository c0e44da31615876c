import pytest

from rag_opensearch.retrieval.checkboxes import as_chosen


@pytest.mark.parametrize(
    "form",
    [
        "Pay by: ☐ Cheque ☒ Bank transfer",
        "Pay by: Cheque ☐ Bank transfer ☑",
        "Pay by:\n- [x] Bank transfer\n- [ ] Cheque",
        "Pay by\n\nCheque: ☐; Bank transfer: ☒",
        "Pay by\n\n| Cheque | ☐ |\n| Bank transfer | ☒ |",
        "Pay by\n\n| ☐ | Cheque |\n| ☒ | Bank transfer |",
        "Pay by\n\nOption: Cheque; Chosen: ☐\n\nOption: Bank transfer; Chosen: ☒",
    ],
)
def test_an_option_that_is_not_ticked_is_shown_only_to_a_question_about_it(form):
    shown = as_chosen("How does she pay?", form)
    assert "Pay by" in shown
    assert "Bank transfer" in shown
    assert "Cheque" not in shown
    assert "Cheque" in as_chosen("Does she pay by cheque?", form)


def test_a_checklist_without_a_tick_is_left_alone():
    text = "- [ ] Sign the form\n- [ ] See [x](link)"
    assert as_chosen("What must I do?", text) == text
