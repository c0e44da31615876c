import pytest

from tests.support.browser import fetched
from tests.support.page import QUIET_BROWSER


@pytest.mark.slow
def test_a_machine_without_a_browser_gets_one_that_draws_text(browser):
    with browser.browser_type.launch(executable_path=fetched(), args=QUIET_BROWSER) as own:
        page = own.new_page()
        page.set_content("<span>Parental leave</span>")
        assert page.locator("span").bounding_box()["width"] > 50
