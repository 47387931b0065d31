"""`flask`: an application factory with Flask-SQLAlchemy."""

import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from flask import Flask, current_app
from sqlalchemy import text

from artisan_py import DB, Queue, RateLimiter
from tests.support.postgres import free_port

APPLICATION = """
    from flask import Flask
    from flask_sqlalchemy import SQLAlchemy

    db = SQLAlchemy()
    made = []

    class Post(db.Model):
        id = db.Column(db.Integer, primary_key=True)
        title = db.Column(db.Text)

        def copy(self, title):
            db.session.add(Post(title=title))

    def create_app(url={url!r}):
        app = Flask(__name__)
        app.config["SQLALCHEMY_DATABASE_URI"] = url
        db.init_app(app)
        made.append(app)

        @app.post("/<int:number>")
        def post(number):
            db.session.add(Post(title=str(number)))
            db.session.flush()
            from app.tasks import Nothing
            Nothing.dispatch()
            if number % 2:
                db.session.commit()
            return ""

        return app
"""
TASKS = """
    from dataclasses import dataclass
    from flask import current_app
    from sqlalchemy.orm import Session
    from app import Post, db
    from artisan_py import DB, Job, Queue

    class Nothing(Job):
        def handle(self): ...

    @dataclass
    class Copy(Job):
        post: Post
        then: str = "return"

        def handle(self, session: Session):
            assert current_app.name == "app" and db.session() is session is DB.session()
            if self.then == "lose":
                Queue.clear()
            self.post.copy(self.then)
            assert Post.query.filter_by(title=self.then).count() == 1
            if self.then in ("checkpoint", "lose"):
                db.session.commit()
            if self.then != "return":
                self.post.copy("uncommitted")
                raise RuntimeError(self.then)

        def failed(self, error):
            self.post.copy(f"failed: {error}")

    @dataclass
    class CopyAsync(Job):
        post: Post

        async def handle(self):
            self.post.copy("async")
"""


@pytest.fixture
def files(project, plain_url):
    project.write("app/__init__.py", APPLICATION.format(url=plain_url))
    project.write("app/tasks.py", TASKS)


@pytest.fixture
def blog(files, adopt):
    blog = adopt("app", flask="app:create_app")
    yield blog
    for app in blog.made:
        with app.app_context():
            blog.db.engine.dispose()


@pytest.fixture
def post(blog):
    with blog.create_app().app_context():
        blog.db.create_all()
        blog.db.session.add(post := blog.Post(title="first"))
        blog.db.session.commit()
        yield post


@pytest.mark.parametrize("flags", ["", "--concurrency=4"])
def test_db_session_is_the_jobs_session(blog, post, work, committed, flags):
    from app.tasks import Copy, CopyAsync

    for then in ("return", "raise", "checkpoint"):
        Copy.dispatch(post, then)
    CopyAsync.dispatch(post)
    work(flags)
    titles = ["async", "checkpoint", "failed: checkpoint", "failed: raise", "first", "return"]
    assert sorted(committed("SELECT title FROM post")) == titles
    assert len(blog.made) == 1


def test_a_checkpoint_on_db_session_checks_the_claim(post, work, committed):
    from app.tasks import Copy

    Copy.dispatch(post, "lose")
    work()
    assert committed("SELECT title FROM post") == ["first"]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_sync_job_works_in_the_requests_transaction(blog, post, committed, ending):
    from app.tasks import Copy

    post.title = "changed"
    Copy.dispatch_sync(post)
    getattr(blog.db.session, ending)()
    assert committed("SELECT title FROM post ORDER BY id") == (
        ["changed", "return"] if ending == "commit" else ["first"]
    )


@pytest.mark.parametrize("how", ["session", "transaction"])
def test_a_job_queued_before_its_tracking_row_waits_for_it(blog, post, committed, how):
    from app.tasks import Nothing

    with DB.transaction() if how == "transaction" else DB.join(blog.db.session):
        post.copy(f"job {Nothing.dispatch()}")
        assert committed("SELECT id FROM jobs") == []
    if how == "session":
        blog.db.session.commit()
    assert committed("SELECT title FROM post WHERE id > 1") == [f"job {committed('SELECT id FROM jobs')[0]}"]


@pytest.mark.only("sqlite")
def test_each_test_application_has_a_queue_of_its_own(blog, work, committed):
    from app.tasks import Copy, Nothing

    RateLimiter.define("mail", lambda job: None)
    for _ in range(2):
        app = blog.create_app("sqlite://")
        Nothing.dispatch()
        with app.app_context():
            blog.db.create_all()
            blog.db.session.add(post := blog.Post())
            Copy.dispatch(post)
            blog.db.session.commit()
            assert Queue.size() == 2
            assert committed("SELECT id FROM jobs") == []
            assert RateLimiter.limiter("mail")
            work()
            assert blog.Post.query.count() == 2
            Nothing.dispatch()


@pytest.mark.only("sqlite")
def test_commands_get_an_application_context_and_sessions_need_none(files, adopt):
    app = adopt(flask="app:create_app")
    with DB.transaction() as session:
        assert session.scalar(text("SELECT 1")) == 1
    with app.surroundings():
        assert current_app.name == "app"


@pytest.mark.only("sqlite")
def test_an_unrelated_applications_context_does_not_hide_the_named_one(files, adopt, committed):
    app = adopt(flask="app:create_app")
    with Flask("unrelated").app_context():
        assert app.database.describe().endswith("test.sqlite")


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_sync_job_works_on_a_database_in_memory(blog, ending):
    from app.tasks import Copy

    with blog.create_app("sqlite://").app_context():
        blog.db.create_all()
        blog.db.session.add(post := blog.Post())
        Copy.dispatch_sync(post)
        getattr(blog.db.session, ending)()
        assert blog.Post.query.count() == (2 if ending == "commit" else 0)


def test_a_model_of_another_bind_travels_and_is_saved(project, adopt, plain_url, work):
    project.write(
        "app/__init__.py",
        f"""
        from flask import Flask
        from flask_sqlalchemy import SQLAlchemy
        from artisan_py import Job

        app = Flask(__name__)
        app.config.update(SQLALCHEMY_DATABASE_URI={plain_url!r}, SQLALCHEMY_BINDS=dict(log="sqlite:///log.db"))
        db = SQLAlchemy(app)

        class Visit(db.Model):
            __bind_key__ = "log"
            id = db.Column(db.Integer, primary_key=True)
            count = db.Column(db.Integer, default=0)

        class Count(Job):
            def __init__(self, visit): self.visit = visit
            def handle(self): self.visit.count += 1
        """,
    )
    site = adopt("app", flask="app:app")
    with site.app.app_context():
        site.db.create_all()
        site.db.session.add(visit := site.Visit())
        site.db.session.commit()
        site.Count.dispatch(visit)
        work()
        site.db.session.expire_all()
        assert (visit.count, Queue.size()) == (1, 0)


@pytest.mark.only("sqlite")
def test_without_flask_sqlalchemy_the_setting_gives_only_the_context(project, adopt, work):
    project.write(
        "app/__init__.py",
        """
        from flask import Flask, current_app
        from artisan_py import Job

        def create_app():
            return Flask("plain")

        class Name(Job):
            keep_result = 60
            def handle(self): return current_app.name
        """,
    )
    job = adopt("app", flask="app:create_app").Name.dispatch()
    work()
    assert Queue.find(job).result == "plain"
    assert (project.root / "database" / "database.sqlite").is_file()


def test_under_gunicorn_with_preload_a_job_exists_exactly_when_its_data_does(project, post, committed):
    project.write("wsgi.py", "from app import create_app\napp = create_app()\n")
    port = free_port()
    options = ["--preload", "--workers=2", "--threads=4", f"--bind=127.0.0.1:{port}", "--no-control-socket"]
    server = project.spawn([sys.executable, "-m", "gunicorn", *options, "wsgi:app"])
    server.wait_for_output("Booting worker", 2)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: direct.open(f"http://127.0.0.1:{port}/{number}", b"", 30).close(), range(40)))
    assert sorted(map(int, committed("SELECT title FROM post WHERE id > 1"))) == list(range(1, 40, 2))
    assert len(committed("SELECT id FROM jobs")) == 20
    assert project.run("queue:work", "--stop-when-empty").stdout.count("DONE") == 20


@pytest.mark.parametrize("before", ["read", "add", "flush"])
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_an_async_view_joins_what_the_request_did_in_its_own_thread(blog, committed, before, ending):
    from app.tasks import Nothing

    app, session = blog.create_app(), blog.db.session

    @app.before_request
    def sign_in():
        session.get(blog.Post, 1) if before == "read" else session.add(blog.Post())
        if before == "flush":
            session.flush()

    @app.post("/async")
    async def view():
        Nothing.dispatch()
        await Nothing.adispatch()
        session.add(blog.Post())
        session.flush()
        getattr(session, ending)()
        return ""

    with app.app_context():
        blog.db.create_all()
    assert app.test_client().post("/async").status_code == 200
    assert committed("SELECT count(*) FROM jobs") == [2 if ending == "commit" else 0]
