import select
import socket
import threading

import pytest

from kfp_users.database.connection import Connection, DatabaseError, address_from, parse_url, quoted
from kfp_users.errors import InputError
from tests.support.loopback import closed_port
from tests.support.messages import naming
from tests.support.mysql import MariaDb

pytestmark = pytest.mark.servers("mysql", "mariadb")

RUNS = "SELECT UUID FROM mlpipeline.run_details"


def test_a_url_gives_the_account_the_schemas_and_tls():
    address = parse_url("mysql://a%40b:p%40ss%2F%C3%A9@[::1]:3307/kfp?metadata-schema=md&ssl-ca=/ca.pem")
    assert (str(address), address.user, address.password) == ("[::1]:3307", "a@b", "p@ss/é".encode())
    assert (address.kfp_schema, address.metadata_schema, address.ssl_mode) == ("kfp", "md", "VERIFY_CA")
    assert "p@ss" not in repr(address)


def test_the_defaults_are_those_of_kfps_manifests():
    address = address_from({"KFP_DB_URL": "mysql://root@mysql\n"})
    assert (address.port, address.kfp_schema, address.metadata_schema) == (3306, "mlpipeline", None)
    assert address_from({"KFP_DB_URL": " "}) is None


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "oracle://u:hunter2@db",
        "mysql://:hunter2@db",
        "mysql://u:hunter2@",
        "mysql://u:hunter2@db:port",
        "mysql://u:hunter2/x@db",
        "mysql://u:12/hunter2@db",
        "mysql://u:12#hunter2@db",
        "mysql://u:12?ssl-ca=hunter2@db",
        "mysql://u:[hunter2@db",
        "mysql://u@db?password=hunter2",
        "mysql://u@db?ssl-mode=hunter2",
    ],
)
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(InputError, match="KFP_DB_URL") as refused:
        parse_url(url)
    assert "hunter2" not in str(refused.value).lower()


def test_a_closed_port_is_named():
    with (
        closed_port() as port,
        pytest.raises(DatabaseError, match=f"127.0.0.1:{port} can't be reached: .*refused.*port-forward"),
    ):
        Connection(parse_url(f"mysql://u:hunter2@127.0.0.1:{port}"))


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg"])
def test_a_postgresql_url_fails_only_what_needs_the_database(scheme):
    address = address_from({"KFP_DB_URL": f"{scheme}://u:hunter2@db/kfp?sslmode=require"})
    with pytest.raises(DatabaseError, match="PostgreSQL") as refused:
        Connection(address)
    assert "hunter2" not in f"{refused.value} {address!r}"


@pytest.mark.parametrize(("answer", "message"), [(b"N", "PostgreSQL"), (b"HTTP/1.1 400", "was lost")])
def test_a_postgresql_server_is_told_from_others_that_send_no_greeting(answer, message):
    def serve():
        listener.accept()[0].close()
        with listener.accept()[0] as client:
            client.recv(8)
            client.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(DatabaseError, match=message):
            Connection(parse_url(f"mysql://u@127.0.0.1:{listener.getsockname()[1]}"))


def test_any_name_can_be_quoted(mysql):
    name = "a`b.c; -- %s"
    with mysql.connect() as connection:
        connection.execute(f"CREATE TABLE {quoted('metadb', name)} (id int)")
        assert name in connection.column("SHOW TABLES FROM metadb")


def test_a_wrong_password_is_named_and_not_repeated(mysql):
    url = mysql.account("reader", password="p@ss/é€")
    mysql.connect(url).close()
    with pytest.raises(DatabaseError, match=naming("refused", "password")) as refused:
        mysql.connect(f"mysql://reader:hunter2@127.0.0.1:{mysql.port}")
    assert "hunter2" not in str(refused.value)


def test_a_missing_right_is_named(mysql):
    reader = mysql.connect(mysql.account("reader", "SELECT ON mlpipeline.*"))
    with reader, pytest.raises(DatabaseError, match=naming("DELETE", "run_details", "Grant")) as refused:
        reader.execute("DELETE FROM mlpipeline.run_details")
    assert refused.value.denied


def test_a_lost_connection_is_named_each_time(mysql):
    with mysql.connect() as connection:
        mysql.sql("KILL %s", connection.column("SELECT CONNECTION_ID()"))
        for _ in range(2):
            with pytest.raises(DatabaseError, match="was lost") as lost:
                connection.rows(RUNS)
            assert lost.value.lost


def test_a_connection_only_reads_unless_asked(mysql):
    with Connection(parse_url(mysql.url)) as connection, pytest.raises(DatabaseError, match="READ ONLY"):
        connection.execute("DELETE FROM mlpipeline.run_details")


def test_a_failed_transaction_leaves_nothing(mysql):
    with mysql.connect() as connection:
        with pytest.raises(DatabaseError, match="Duplicate"), connection.transaction():
            for _ in range(2):
                connection.execute("INSERT INTO mlpipeline.run_details (UUID) VALUES (%s)", ["a"])
        assert connection.rows(RUNS) == []


def test_the_server_ends_a_statement_that_takes_too_long(mysql):
    with mysql.connect(seconds=1) as connection:
        with pytest.raises(DatabaseError, match=naming("statement", "1 s")):
            connection.rows("SELECT 1 FROM information_schema.collations WHERE SLEEP(id) = 1")
        assert connection.rows(RUNS) == []


def test_the_wait_for_a_lock_is_limited(mysql):
    with mysql.connect() as holder, mysql.connect(seconds=1) as waiter:
        holder.execute("LOCK TABLES mlpipeline.run_details WRITE")
        with pytest.raises(DatabaseError, match=naming("statement", "1 s")):
            waiter.rows(RUNS)


@pytest.mark.servers("mysql")
def test_tls_is_used_and_checked_as_the_url_asks(mysql):
    mysql.sql("SET GLOBAL require_secure_transport = ON")
    for options in ("", "?ssl-mode=required", f"?ssl-ca={mysql.data}/ca.pem"):
        with mysql.connect(mysql.url + options) as connection:
            assert connection.rows("SHOW STATUS LIKE 'Ssl_cipher'")[0]["Value"]
    for options, message in {
        "?ssl-mode=DISABLED": "takes only TLS",
        "?ssl-mode=VERIFY_CA": "TLS with the database .* failed: .*certificate",
        f"?ssl-mode=VERIFY_IDENTITY&ssl-ca={mysql.data}/ca.pem": "TLS with the database .* failed: .*mismatch",
        f"?ssl-ca={mysql.data}/none.pem": "ssl-ca.* can't be used",
    }.items():
        with pytest.raises(DatabaseError, match=message):
            mysql.connect(mysql.url + options)


@pytest.fixture
def mysql_without_tls(mysql):
    if isinstance(mysql, MariaDb):
        # It makes no certificate for itself.
        yield mysql
        return
    mysql.sql("SET GLOBAL ssl_ca = NULL, GLOBAL ssl_cert = NULL, GLOBAL ssl_key = NULL")
    mysql.sql("ALTER INSTANCE RELOAD TLS NO ROLLBACK ON ERROR")
    yield mysql
    mysql.sql("SET GLOBAL ssl_ca = 'ca.pem', GLOBAL ssl_cert = 'server-cert.pem', GLOBAL ssl_key = 'server-key.pem'")
    mysql.sql("ALTER INSTANCE RELOAD TLS")


def sent_through_a_relay(mysql, connect):
    """The bytes that `connect`, given a port, sends to the server on one connection."""
    sent = bytearray()

    def relay():
        with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", mysql.port)) as server:
            while (ready := select.select([client, server], [], [], 30)[0]) and (data := ready[0].recv(65536)):
                sent.extend(data if ready[0] is client else b"")
                (server if ready[0] is client else client).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=relay, daemon=True)
        thread.start()
        connect(listener.getsockname()[1])
        thread.join(30)
    return bytes(sent)


@pytest.mark.parametrize("mode", ["PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"])
def test_a_server_without_tls_is_sent_nothing_when_tls_is_required(mysql_without_tls, mode):
    mysql = mysql_without_tls
    url, refusals = mysql.account("reader"), []

    def connect(port):
        try:
            mysql.connect(f"{url.replace(str(mysql.port), str(port))}?ssl-mode={mode}").close()
        except DatabaseError as error:
            refusals.append(str(error))

    sent = sent_through_a_relay(mysql, connect)
    if mode == "PREFERRED":
        assert b"reader" in sent and b"SET SESSION" in sent and not refusals
    else:
        assert sent == b"" and "TLS with the database" in refusals[0]
