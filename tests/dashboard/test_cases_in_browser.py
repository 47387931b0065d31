"""An operator's questions from the other files once more, with Chromium reading the pages and pressing the buttons."""

# ruff: noqa: F401  (pytest collects what is imported)
from urllib.parse import urlencode

import pytest

from tests.dashboard.test_actions import (
    test_a_batch_that_stopped_shows_true_counts_and_why_and_can_be_retried,
    test_a_group_s_button_spares_the_jobs_that_failed_after_it_asked,
    test_cancel_stops_a_running_job_which_keeps_its_attempt_and_is_no_error,
    test_cancelling_a_member_counts_the_others_that_go_with_it,
    test_forgetting_a_link_counts_the_links_behind_it,
)
from tests.dashboard.test_metrics import (
    record,
    test_a_class_that_became_slower_stands_out_and_its_steady_neighbours_do_not,
)
from tests.dashboard.test_pages import (
    test_a_job_names_the_jobs_in_its_way_and_a_worker_that_died,
    test_the_event_map_says_how_each_listener_is_reached,
)
from tests.dashboard.test_records import (
    orders,
    test_a_search_finds_a_model_as_its_row_shows_it,
    test_attempts_outlast_a_cancellation_and_a_retry,
    test_one_search_finds_an_order_in_every_state,
)
from tests.dashboard.test_schedule_page import (
    test_a_scheduler_that_has_stopped_is_named_however_often_its_tasks_are_due,
    test_each_task_shows_what_became_of_its_last_run,
    tick,
)
from tests.dashboard.test_write_lock import (
    impatient,
    other,
    test_pages_and_buttons_name_the_job_that_holds_it_and_cancel_stops_that,
)

pytestmark = pytest.mark.only("sqlite")


@pytest.fixture
def visitor(visitor, browser):
    """The same site. Its requests are handed to this process, so that it sees the test's clock and settings."""

    def answer(route, request):
        headers = {**request.headers, "accept-encoding": "identity"}
        response = visitor.request(request.method, request.url, content=request.post_data_buffer, headers=headers)
        route.fulfill(status=response.status_code, headers=dict(response.headers), body=response.content)

    def read(path, status=200, **query):
        assert page.goto(f"{path}?{urlencode(query)}" if query else path).status == status
        return visitor.text_of(page.inner_html("main"))

    def ask(action, **fields):
        def agree():
            with tab.expect_navigation():
                tab.locator("#question button").click()
            return visitor.text_of(tab.inner_html("body"))

        tab = context.new_page()
        tab.goto(f"/confirm/{action}?{urlencode(fields)}")
        return visitor.text_of(tab.inner_html("main")), agree

    with browser.new_context(base_url="http://localhost") as context:
        context.route("**/*", answer)
        page = context.new_page()
        visitor.read, visitor.ask = read, ask
        yield visitor
