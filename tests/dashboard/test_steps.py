from tests.queue.steps.jobs import Double, Paid, start


def test_a_jobs_page_lists_its_steps_and_says_what_it_waits_for(visitor, work):
    def script(steps, job):
        steps.run("<b>invoice</b>", lambda: {"link": "<script>"})
        steps.gather("labels", [Double(2)])
        steps.wait_for(Paid, 7)

    job_id = start(script)
    work()
    page = visitor.read(f"/jobs/{job_id}")
    assert "It is suspended at the step [Paid(7)], and waits for the event Paid(7)." in page
    for part in ("done <b>invoice</b> run started", '{"link": "<script>"}', "[4]", "waiting Paid(7) wait_for"):
        assert part in page
    assert "<b>invoice" not in visitor.get(f"/jobs/{job_id}").text
