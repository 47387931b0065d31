"""The queue's own connections get in as the application's do. The server here wants TLS and a password."""

import datetime
import os
import shutil
import sys

import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from sqlalchemy import text

from artisan_py import ConfigurationError, DatabaseUnavailableError, Queue
from tests.orm.engines.jobs import POSTGRES_DRIVERS, answers
from tests.support.postgres import PostgresServer, server_folder

pytestmark = pytest.mark.only("postgres")

ACCESS = """
local all shop scram-sha-256
host all artisan 127.0.0.1/32 trust
hostssl all shop 127.0.0.1/32 scram-sha-256
hostssl all certified 127.0.0.1/32 trust clientcert=verify-ca
"""


def write_certificate(file):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    file.chmod(0o600)
    if os.geteuid() == 0:
        shutil.chown(file, "nobody")


@pytest.fixture(scope="module")
def strict():
    folder = server_folder()
    write_certificate(folder / "key.pem")
    (folder / "access").write_text(ACCESS)
    tls = ["ssl=on", *(f"ssl_{kind}_file={folder}/key.pem" for kind in ("cert", "key", "ca"))]
    server = PostgresServer("fsync=off", f"hba_file={folder}/access", f"unix_socket_directories={folder}", *tls)
    with server, psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute("CREATE ROLE owner")
        connection.execute("CREATE USER shop PASSWORD 'hunter2' IN ROLE owner; CREATE USER certified SUPERUSER")
        server.folder, server.execute = folder, connection.execute
        yield server
    shutil.rmtree(folder)


@pytest.fixture
def on_strict(application, strict, monkeypatch, tmp_path):
    # Where libpq's defaults lead, there is nothing.
    monkeypatch.setenv("PGHOST", str(tmp_path))
    strict.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT ALL ON SCHEMA public TO owner")
    strict.execute("ALTER USER shop PASSWORD 'hunter2'")
    return lambda code: application(f"""
FOLDER, PORT, PEM = "{strict.folder}", {strict.port}, "{strict.folder}/key.pem"
URL, BARE = f"postgresql://shop:hunter2@localhost:{{PORT}}/postgres", f"postgresql://shop@127.0.0.1:{{PORT}}/postgres"
context = ssl.create_default_context(cafile=PEM)
context.verify_flags &= ~ssl.VERIFY_X509_STRICT
async def token(): return "hunter2"
{code}
""")


VERIFIED = "connect_args={'sslmode': 'verify-full', 'sslrootcert': PEM}"
WAYS = {
    "psycopg": (f"'psycopg', URL, {VERIFIED}", "verify-full"),
    "psycopg2": (f"'psycopg2', URL, {VERIFIED}", "verify-full"),
    "psycopg_async": (f"'psycopg_async', URL, {VERIFIED}", "verify-full"),
    "asyncpg": ("'asyncpg', URL, connect_args={'ssl': context}", "verify-full"),
    "pg8000": ("'pg8000', URL, connect_args={'ssl_context': context}", "verify-full"),
    "password function": ("'asyncpg', BARE, connect_args={'ssl': 'require', 'password': token}", "require"),
    "creator": ("'psycopg2', 'postgresql://', creator=lambda: psycopg2.connect(URL, sslmode='require')", "require"),
    "async_creator": ("'asyncpg', 'postgresql://', async_creator=lambda: asyncpg.connect(URL)", "require"),
    "pg8000 socket": (
        "'pg8000', f'postgresql://shop:hunter2@/postgres?unix_sock={FOLDER}/.s.PGSQL.{PORT}'",
        "disable",
    ),
    "asyncpg socket": ("'asyncpg', f'postgresql://shop:hunter2@/postgres?host={FOLDER}&port={PORT}'", "disable"),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_queue_and_its_jobs_connect_as_the_application_does(on_strict, way):
    arguments, mode = WAYS[way]
    database = on_strict(f"engine = make({arguments})").database
    assert database.migrate()
    assert answers("SELECT current_user") == ["shop", "shop"]
    assert database.read(lambda own: own.connection.driver_connection.info.get_parameters()["sslmode"]) == mode


@pytest.mark.parametrize("driver", POSTGRES_DRIVERS)
def test_a_password_from_do_connect_is_fetched_for_each_connection(on_strict, strict, driver):
    database = on_strict(f"""
engine, passwords = make({driver!r}, BARE), ["hunter2"]
event.listen(engine, "do_connect", lambda dialect, record, args, options: options.update(password=passwords[-1]))
""").database
    database.migrate()
    strict.execute("ALTER USER shop PASSWORD 'rotated'")
    database.close()
    with pytest.raises(DatabaseUnavailableError, match="password authentication failed") as caught:
        Queue.size()
    assert "hunter2" not in str(caught.value)
    sys.modules["app.db"].passwords.append("rotated")
    assert answers("SELECT current_user") == ["shop", "shop"]


def test_the_role_that_a_listener_takes_owns_the_tables(on_strict):
    database = on_strict("""
engine = make('psycopg', URL)
event.listen(engine, "connect", lambda connection, _: (connection.execute("SET ROLE owner"), connection.commit()))
""").database
    database.migrate()
    assert (
        database.read(lambda own: own.scalar(text("SELECT tableowner FROM pg_tables WHERE tablename = 'jobs'")))
        == "owner"
    )


def test_a_client_certificate_that_cannot_be_carried_over_is_named(on_strict):
    database = on_strict("""
context.load_cert_chain(PEM)
engine = make('asyncpg', URL.replace('shop', 'certified'), connect_args={'ssl': context})
""").database
    with pytest.raises(ConfigurationError, match=r"client certificate in an SSLContext.*QUEUE_DATABASE_URL"):
        database.migrate()


def test_an_engine_that_needs_a_request_to_connect_is_refused(on_strict):
    database = on_strict("engine = make('psycopg', URL, creator=lambda: {}['tenant'])").database
    with pytest.raises(ConfigurationError, match=r"outside a request.*KeyError: 'tenant'"):
        database.migrate()


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_server_without_tls_is_refused_as_by_the_application(application, database_url, driver):
    application(f"engine = make({driver!r}, {database_url!r}, connect_args={{'sslmode': 'verify-full'}})")
    with pytest.raises(DatabaseUnavailableError, match="SSL was required"):
        Queue.size()
