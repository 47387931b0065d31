import html
import re
import socket
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI, Request
from starlette.responses import RedirectResponse
from starlette.testclient import TestClient

from artisan_py import ConfigurationError, Queue
from artisan_py.dashboard import dashboard, password_guesses
from artisan_py.dashboard.application import Source
from artisan_py.dashboard.site import build

pytestmark = pytest.mark.only("sqlite")

PATHS = ("/", "/jobs", "/jobs/1", "/failures", "/metrics", "/static/dashboard.js", "/actions/pause")


@pytest.fixture(autouse=True)
def no_password(monkeypatch):
    monkeypatch.delenv("QUEUE_DASHBOARD_PASSWORD", raising=False)


def mounted(**protection):
    site = FastAPI()
    site.mount("/admin/queue", dashboard(**protection))
    return TestClient(site)


def test_without_a_password_only_requests_for_this_machine_are_answered(visitor):
    for host in ("localhost", "LOCALHOST:8300", "127.0.0.1:8300", "[::1]:8300"):
        assert visitor.get("/", headers={"Host": host}).status_code == 200
    for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com", "[", ""):
        assert {visitor.get(path, headers={"Host": host}).status_code for path in PATHS} == {403}


def test_without_a_password_a_proxy_or_another_machine_is_refused(visitor):
    assert visitor.get("/", headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 403
    assert TestClient(build(Source()), "http://localhost", client=("192.0.2.1", 1)).get("/").status_code == 403


@pytest.mark.parametrize("password", [None, ""])
def test_mounting_needs_a_password_or_a_callback(app, password):
    with pytest.raises(ConfigurationError, match="Pass `password` or `authorize`"):
        dashboard(password=password)


def test_a_password_guards_every_path(app, monkeypatch):
    monkeypatch.setenv("QUEUE_DASHBOARD_PASSWORD", "größe: 9")
    client = mounted()
    monkeypatch.setattr(password_guesses, "PAUSE", 0)
    for auth in (None, ("", ""), ("größe: 9", "wrong")):
        assert {client.get(f"/admin/queue{path}", auth=auth).status_code for path in PATHS} == {401}
    assert client.get("/admin/queue/", headers={"Authorization": "Basic ?"}).status_code == 401
    assert client.get("/admin/queue/", auth=("anyone", "größe: 9")).status_code == 200


def test_a_mounted_dashboard_takes_its_password_from_the_env_file(app, project):
    project.write(".env", "\ufeffQUEUE_DASHBOARD_PASSWORD='open sesame'\r\n")
    client = mounted()
    assert [client.get("/admin/queue/", auth=("", one)).status_code for one in ("open", "open sesame")] == [401, 200]


def test_wrong_passwords_are_slowed_and_logged_and_lock_no_operator_out(app, monkeypatch, caplog):
    monkeypatch.setattr(password_guesses, "PAUSE", 500)
    operator = mounted(password="sesame")
    guesser, elsewhere = TestClient(operator.app), TestClient(operator.app, client=("192.0.2.1", 1))

    def status(client, password):
        return client.get("/admin/queue/batches", auth=("", password)).status_code

    assert [status(operator, "sesame") for _ in range(2)] == [200, 200]
    assert [status(guesser, f"guess-{number}") for number in range(200)] == [401] * 5 + [429] * 195
    assert [status(client, "sesame") for client in (guesser, operator, elsewhere)] == [429, 200, 200]
    assert "Wrong dashboard password number 5 from 'testclient'. It now gets one guess" in caplog.text
    assert "guess-" not in caplog.text
    monkeypatch.setattr(password_guesses, "PAUSE", 0)
    assert status(guesser, "sesame") == 200


def test_the_example_in_the_docs_lets_only_an_admin_in(app):
    page = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    exec(re.search(r"```python\n(from fastapi.*?)```", page, re.DOTALL)[1], example := {})

    @example["api"].get("/sign-in")
    def sign_in(request: Request):
        request.session["role"] = "admin"

    client = TestClient(example["api"])
    assert [client.get(path).status_code for path in ("/admin/queue/", "/sign-in", "/admin/queue/")] == [403, 200, 200]


def test_a_callback_lets_through_only_what_it_answers_with_true(app):
    async def is_admin(request):
        return request.headers.get("x-role") == "admin"

    client = mounted(authorize=is_admin)
    assert {client.get(f"/admin/queue{path}").status_code for path in PATHS} == {403}
    assert client.get("/admin/queue/", headers={"x-role": "admin"}).status_code == 200
    assert mounted(authorize=lambda request: RedirectResponse("/login")).get("/admin/queue/").status_code == 403
    assert mounted(authorize=lambda request: True, password="both").get("/admin/queue/").status_code == 401


def test_links_and_buttons_keep_to_the_prefix(jobs):
    jobs.Note().dispatch()
    client = mounted(authorize=lambda request: True)
    page = client.get("/admin/queue/jobs?state=ready").text
    for link in set(re.findall(r'(?:href|src)="([^"#]+)"', page)):
        assert link.startswith("/admin/queue/")
        assert client.get(html.unescape(link)).status_code == 200
    page = client.get(html.unescape(re.search(r'data-asks href="([^"]+)"', page)[1])).text
    form = dict(re.findall(r'name="(token|back|job)" value="([^"]*)"', page))
    response = client.post(re.search(r'method="post" action="([^"]+)"', page)[1], data=form)
    assert response.url == "http://testserver/admin/queue/jobs?state=ready"
    assert "Cancelled job 1." in response.text
    assert "Cancelled job 1." not in client.get(response.url).text


def test_a_change_needs_a_post_from_our_own_page(visitor):
    assert visitor.post("/actions/pause", data={"queue": "mail", "token": ""}).status_code == 403
    visitor.get("/")
    form = {"queue": "mail", "token": visitor.cookies["artisan_csrf"]}
    assert visitor.get("/actions/pause", params=form).status_code == 405
    for token in ("", "0" * 32, "é"):
        assert visitor.post("/actions/pause", data=form | {"token": token}).status_code == 403
    for headers in ({"Origin": "http://localhost:9"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert visitor.post("/actions/pause", data=form, headers=headers).status_code == 403
    assert visitor.post("/actions/pause", data=form | {"more": "x" * 70_000}).status_code == 413
    assert visitor.post("/actions/pause", data=form | {"queue": "a,b"}).status_code == 400
    assert not Queue.is_paused("mail")
    assert visitor.post("/actions/pause", data=form, headers={"Origin": "http://localhost"}).status_code == 200
    assert Queue.is_paused("mail")


def test_a_button_leads_back_only_to_the_dashboard(visitor):
    visitor.get("/")
    for back in ("//example.com", "https://example.com", "/\\example.com", "/../other"):
        form = {"queue": "mail", "token": visitor.cookies["artisan_csrf"], "back": back}
        assert visitor.post("/actions/resume", data=form, follow_redirects=False).headers["location"] == "/"


def test_pages_may_not_be_framed_or_load_from_elsewhere(visitor):
    for path in ("/", "/nothing"):
        policy = visitor.get(path).headers["content-security-policy"]
        assert set(re.findall(r"'[^']*'|\S*[:*]\S*", policy)) == {"'none'", "'self'"}
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy


def test_the_command_refuses_another_address_without_a_password_and_a_port_in_use(project):
    refused = project.run("queue:dashboard", "--host=0.0.0.0", "--port=0", check=False)
    assert refused.returncode == 1
    assert "Set QUEUE_DASHBOARD_PASSWORD" in refused.stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = project.run("queue:dashboard", f"--port={taken.getsockname()[1]}", check=False)
    assert "Pass another --host or --port" in refused.stderr


def test_the_command_reads_its_password_from_env_and_works_while_the_project_is_broken(project):
    project.write(".env", 'QUEUE_DASHBOARD_PASSWORD="open sesame"\r\n')
    project.write("app/listeners/broken.py", "1 / 0")
    server = project.start("queue:dashboard", "--port=0")
    address = server.wait_until(lambda: re.search(r"http://127.0.0.1:\d+", server.stdout))[0]
    with httpx.Client(base_url=address, trust_env=False, timeout=30) as client:
        assert client.get("/").status_code == 401
        client.auth = ("", "open sesame")
        assert "No jobs" in client.get("/jobs").text
        assert "division by zero" in client.get("/events").text
