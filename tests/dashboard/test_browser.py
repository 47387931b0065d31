"""The real pages in Chromium, served by `queue:dashboard`, with real workers."""

import re

import pytest
from playwright.sync_api import expect

from artisan_py import Bus, Queue

pytestmark = pytest.mark.only("sqlite")
expect.set_options(timeout=30_000)


@pytest.fixture
def server(project, jobs):
    return project.start("queue:dashboard", "--port=0", QUEUE_DASHBOARD_PASSWORD="sesame")


@pytest.fixture
def page(browser, server):
    """Fails the test if a script raised, the content policy refused something, or another host was asked."""
    address = server.wait_until(lambda: re.search(r"http://\S+", server.stdout))[0]
    context = browser.new_context(base_url=address, http_credentials={"username": "me", "password": "sesame"})
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
    page.clock.install()
    yield page
    context.close()
    assert not faults


def refresh(page, condition):
    """Run the page's clock on until its own refresh has made the condition true."""
    for _ in range(600):
        if condition():
            return
        page.clock.run_for(1000)
        page.wait_for_timeout(50)
    raise AssertionError(page.inner_text("body"))


def shows(page, text, part="main"):
    refresh(page, lambda: text in " ".join(page.inner_text(part).split()))


def test_an_operator_follows_a_job_finds_what_holds_up_another_and_cancels_it(project, jobs, page):
    page.goto("/")
    shows(page, "No worker is running")
    holder, waiter = jobs.Import().dispatch(), jobs.Import().dispatch()
    project.start("queue:work", "--concurrency=2")
    shows(page, "3 of 4 · Reading prices", "#workers")
    shows(page, "1", "#total-waiting")

    page.get_by_role("link", name="Waiting").click()
    page.get_by_role("link", name=f"Import #{waiter}").click()
    expect(page.locator("#why")).to_contain_text("It needs the key [catalog]")
    expect(page.locator("#why").get_by_role("link", name=f"job {holder}")).to_be_visible()
    page.get_by_role("link", name=f"Cancel job {waiter}").click()
    page.get_by_role("dialog").get_by_role("link", name="Back").click()
    assert Queue.find(waiter).state == "waiting"
    page.get_by_role("link", name=f"Cancel job {waiter}").click()
    page.get_by_role("dialog").get_by_role("button", name="Cancel 1 job").click()
    expect(page.get_by_role("status")).to_contain_text(f"Cancelled job {waiter}")

    page.mouse.move(0, 0)
    page.goto(f"/jobs/{holder}")
    project.write("app/jobs/go", "")
    shows(page, "after it was queued")
    expect(page.locator("#ending")).to_contain_text(re.compile(r"Done .*, in \d"))


def test_an_operator_pauses_retries_and_resumes_from_the_keyboard(project, jobs, page):
    markup = "<img src=x onerror=alert(1)>"
    failed = [jobs.Broken(markup).dispatch() for _ in range(2)]
    project.start("queue:work").wait_for_output("FAIL", 2)
    project.write("app/jobs/mended", "")

    def press(role, name):
        target = page.get_by_role(role, name=name).first
        refresh(page, target.count)
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                with page.expect_navigation():
                    page.keyboard.press("Enter")
                return
        raise AssertionError(f"The keyboard does not reach {name}.")

    page.goto("/")
    press("button", "Pause default")
    press("link", "Failures")
    expect(page.locator("#list")).to_contain_text(markup)
    assert page.locator("main img").count() == 0
    page.get_by_role("link", name="Retry all").press("Enter")
    press("button", "Retry 2 jobs")
    expect(page.get_by_role("status")).to_have_text("Queued 2 jobs again.")
    assert [Queue.find(job_id).state for job_id in failed] == ["ready", "ready"]
    press("link", "Overview")
    press("button", "Resume default")
    refresh(page, lambda: [Queue.find(job_id).state for job_id in failed] == ["done", "done"])


def test_refreshing_keeps_typed_text_focus_and_selection(jobs, server, page):
    first, second = jobs.Note("first").dispatch(queue="b"), jobs.Note("second").dispatch(queue="b")
    page.goto("/jobs?state=queued")
    search = page.get_by_label("Search")
    search.press_sequentially("seco")
    jobs.Note("third").dispatch(queue="c")
    shows(page, "third")
    expect(search).to_be_focused()
    expect(search).to_have_value("seco")

    button = page.get_by_role("link", name=f"Cancel job {second}")
    button.focus()
    Queue.cancel(first)
    jobs.Note("fourth").dispatch(queue="a")
    jobs.Note("fifth").dispatch(queue="a")
    shows(page, "fifth")
    expect(button).to_be_focused()

    page.locator(f"#job-{second} .code").select_text()
    Queue.cancel(second)
    shows(page, "Held", "#live")
    assert "second" in page.evaluate("getSelection().toString()")
    page.evaluate("getSelection().removeAllRanges()")
    refresh(page, lambda: "second" not in page.inner_text("main"))

    expect(page.locator("#stale")).to_be_hidden()
    page.set_viewport_size({"width": 360, "height": 300})
    page.mouse.wheel(0, 2000)
    server.kill()
    shows(page, "Offline", "#live")
    assert "fifth" in page.inner_text("main")
    page.clock.fast_forward(300_000)
    expect(page.locator("#stale")).to_be_in_viewport()
    expect(page.locator("#stale")).to_have_text(
        re.compile(r"The dashboard does not answer. What you see is \d+ min old.")
    )
    assert page.evaluate("getComputedStyle(document.querySelector('main').parentElement).opacity") == "0.6"


def test_a_refresh_moves_no_target_under_the_pointer_and_a_notice_does_not_stay(jobs, page):
    jobs.Note().dispatch(queue="mail")
    page.goto("/")
    shows(page, "mail", "#queues")
    page.get_by_role("button", name="Pause mail").hover()
    jobs.Note().dispatch(queue="mail")
    shows(page, "2", "#total-ready")  # Figures go on changing.
    jobs.Note().dispatch(queue="billing")
    shows(page, "holds still while you point", "#stale")
    with page.expect_navigation():
        page.mouse.down()
        page.mouse.up()
    assert (Queue.is_paused("mail"), Queue.is_paused("billing")) == (True, False)

    expect(page.get_by_role("status")).to_contain_text("Paused the [mail] queue")
    page.mouse.move(0, 0)
    jobs.Note().dispatch(queue="archive")
    shows(page, "archive", "#queues")
    page.clock.fast_forward(60_000)
    expect(page.get_by_role("status")).to_have_count(0)


def test_an_operator_finds_a_job_and_sees_what_cancelling_it_takes_along(jobs, page):
    batch = Bus.batch([jobs.Note(f"order {4700 + number}") for number in range(20)]).name("Receipts").dispatch()
    page.goto("/batches")
    page.get_by_label("Find a job").fill("order 4711")
    page.keyboard.press("Enter")
    expect(page.locator("#list tbody tr")).to_have_count(1)
    page.get_by_role("link", name="Cancel job 12").click()
    expect(page.get_by_role("dialog")).to_contain_text("Its batch is cancelled with it, which skips 19 other jobs.")
    page.keyboard.press("Escape")
    page.goto(f"/batches/{batch.id}")
    page.get_by_role("link", name="Cancel the batch").click()
    page.get_by_role("button", name="Cancel 20 jobs").click()
    expect(page.locator("#why")).to_contain_text("because an operator")


def test_no_page_is_wider_than_a_phone_and_dark_mode_is_dark(jobs, work, page):
    long = "unbroken" * 20
    failed = jobs.Broken(long).dispatch(queue=long)
    work()
    batch = Bus.batch([jobs.Note(long)]).name(long).dispatch()
    queued = jobs.Note(long).dispatch(queue=long)
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for path in (
        "",
        "jobs",
        f"jobs/{failed}",
        f"jobs/{queued}",
        "activity",
        "failures",
        "batches",
        f"batches/{batch.id}",
        "schedule",
        "events",
    ):
        page.goto(f"/{path}")
        refresh(page, lambda: "Counting" not in page.inner_text("main"))
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 60
