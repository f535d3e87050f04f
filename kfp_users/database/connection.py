"""KFP_DB_URL, and one connection to the MySQL or MariaDB server that it names."""

import os
import re
import socket
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from kfp_users.database.dialect import dialect_of
from kfp_users.errors import InputError, ServerError
from kfp_users.redaction import redacted
from kfp_users.text import duration, one_line

if TYPE_CHECKING:
    # Imported where it is used: it brings cryptography with it, and most tests have no database.
    import pymysql
    from pymysql.cursors import DictCursor

VARIABLE = "KFP_DB_URL"
KFP_SCHEMA = "mlpipeline"
METADATA_SCHEMA = "metadb"
CONNECT_SECONDS = 5
NOT_POSTGRESQL = "kfp-load can't read or write PostgreSQL, only MySQL and MariaDB"

Row = dict[str, Any]
Values = Sequence[Any] | Mapping[str, Any] | None

_FORM = "Write it as mysql://USER:PASSWORD@HOST:PORT, with %40 for @, %2F for /, %3F for ? and %23 for # in a password."
_WAY_FROM_A_POD = (
    "that NetworkPolicies and any mesh admit this pod: Kubeflow's and OpenShift AI's don't, "
    "but they admit a port-forward from outside"
)
_OPTIONS = ("metadata-schema", "ssl-mode", "ssl-ca", "ssl-cert", "ssl-key")
_SSL_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
# MySQL's error numbers. 0 is PyMySQL's for a connection that it has closed.
_DENIED = (1044, 1142, 1143, 1227, 1370)
_LOST = (0, 1053, 1927, 2006, 2013, 4031)
# "Do you speak TLS?", which PostgreSQL answers with one letter.
_POSTGRESQL_SSL_REQUEST = bytes.fromhex("0000000804d2162f")
# By address, so that each is asked once, and PostgreSQL is waited for once.
_is_postgresql: dict[str, bool] = {}


class DatabaseError(ServerError):
    """The message names the cause and the fix, and never holds the password. `code` is MySQL's error number."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code

    @property
    def denied(self) -> bool:
        return self.code in _DENIED

    @property
    def lost(self) -> bool:
        return self.code in _LOST


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    user: str
    password: bytes = field(default=b"", repr=False)
    kfp_schema: str = KFP_SCHEMA
    # None: wherever its tables are.
    metadata_schema: str | None = None
    ssl_mode: str = "PREFERRED"
    ssl_ca: str | None = None
    ssl_cert: str | None = None
    ssl_key: str | None = None
    postgresql: bool = False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def address_from(environ: Mapping[str, str] = os.environ) -> Address | None:
    """None when KFP_DB_URL isn't set. Raises InputError."""
    url = environ.get(VARIABLE, "").strip()
    return parse_url(url) if url else None


def parse_url(url: str) -> Address:
    """No message repeats a part of the URL, since a badly escaped password can end up in any of them."""
    if re.match(r"""['"]?(jdbc:)?(postgres|pgx)[\w+]*://""", url, re.IGNORECASE):
        # No mistake, so only what needs the database fails.
        return Address("", 0, "", postgresql=True)
    try:
        parts = urlsplit(url.strip("'\""))
        port = parts.port
        options = dict(parse_qsl(parts.query, strict_parsing=True))
    except ValueError:
        raise InputError(f"{VARIABLE} can't be read. {_FORM}") from None
    if parts.scheme not in ("mysql", "mariadb") or not parts.hostname or not parts.username or port == 0:
        raise InputError(f"{VARIABLE} needs mysql://, a user and a host. {_FORM}")
    if parts.fragment or "@" in parts.path + parts.query:
        raise InputError(f"{VARIABLE} can't be read. {_FORM}")
    if not set(options) <= set(_OPTIONS):
        raise InputError(f"{VARIABLE} has an unknown option after its ?. The options are {', '.join(_OPTIONS)}.")
    # As in MySQL's own client, naming an authority asks for the certificate to be checked.
    implied = "VERIFY_CA" if "ssl-ca" in options else "REQUIRED" if "ssl-cert" in options else "PREFERRED"
    mode = options.get("ssl-mode", implied).upper()
    if mode not in _SSL_MODES:
        raise InputError(f"{VARIABLE} has an unknown ssl-mode. Use one of {', '.join(_SSL_MODES)}.")
    return Address(
        host=parts.hostname,
        port=port or 3306,
        user=unquote(parts.username),
        password=unquote_to_bytes(parts.password or ""),
        kfp_schema=unquote(parts.path.strip("/")) or KFP_SCHEMA,
        metadata_schema=options.get("metadata-schema"),
        ssl_mode=mode,
        ssl_ca=options.get("ssl-ca"),
        ssl_cert=options.get("ssl-cert"),
        ssl_key=options.get("ssl-key"),
    )


def quoted(*names: str) -> str:
    """`schema`.`table`. In a statement that also takes values, write each % of the outcome twice."""
    return ".".join("`" + name.replace("`", "``") + "`" for name in names)


class Connection:
    """Commits each statement by itself, outside `transaction`. For one greenlet at a time. Raises DatabaseError.

    A statement, or its wait for a lock, may take `seconds`. With `read_only` the server refuses every change.
    """

    def __init__(self, address: Address, *, seconds: int = 10, read_only: bool = True) -> None:
        self.address = address
        self._seconds = seconds
        if address.postgresql or _is_postgresql.get(str(address)):
            raise _postgresql_error()
        try:
            self._mysql = self._connect()
        except DatabaseError as error:
            if error.lost and str(address) not in _is_postgresql:
                _is_postgresql[str(address)] = _answers_as_postgresql(address)
            if _is_postgresql.get(str(address)):
                raise _postgresql_error() from None
            raise
        try:
            # The greeting may be a proxy's, with another version.
            self.version: str = self.column("SELECT @@version")[0]
            self.dialect = dialect_of(self.version)
            waits = f"lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}"
            self.execute(f"SET SESSION {self.dialect.session.format(seconds=seconds)}, {waits}")
            self.execute(f"SET SESSION TRANSACTION READ {'ONLY' if read_only else 'WRITE'}")
        except DatabaseError:
            self.close()
            raise

    def rows(self, statement: str, values: Values = None) -> list[Row]:
        with self._explained(), self._mysql.cursor() as cursor:
            cursor.execute(statement, values)
            return list(cursor.fetchall())

    def column(self, statement: str, values: Values = None) -> list[Any]:
        """The first value of each row."""
        return [next(iter(row.values())) for row in self.rows(statement, values)]

    def execute(self, statement: str, values: Values = None) -> int:
        """Returns the number of rows changed."""
        with self._explained(), self._mysql.cursor() as cursor:
            return cursor.execute(statement, values)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN")
        try:
            yield
        except BaseException:
            # The server rolls back by itself when the connection is gone.
            with suppress(DatabaseError):
                self.execute("ROLLBACK")
            raise
        self.execute("COMMIT")

    def close(self) -> None:
        import pymysql

        with suppress(pymysql.Error):
            self._mysql.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> "pymysql.Connection[DictCursor]":
        import pymysql.cursors

        address = self.address
        with self._explained():
            return pymysql.connect(
                host=address.host,
                port=address.port,
                user=address.user,
                password=address.password,
                charset="utf8mb4",
                autocommit=True,
                cursorclass=pymysql.cursors.DictCursor,
                program_name="kfp-load",
                connect_timeout=CONNECT_SECONDS,
                # Later than the server's own limits, which leave the connection usable.
                read_timeout=self._seconds + 2,
                write_timeout=self._seconds + 2,
                ssl_disabled=address.ssl_mode == "DISABLED",
                ssl=_tls(address),
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import pymysql

        try:
            yield
        except (pymysql.Error, OSError, UnicodeError) as error:
            numbered = isinstance(error, pymysql.Error) and len(error.args) == 2
            code, said = error.args if numbered else (None, str(error))
            said = redacted(str(said), self.address.password.decode(errors="replace"))
            raise DatabaseError(_explain(self.address, code, one_line(said), self._seconds), code) from None


def _answers_as_postgresql(address: Address) -> bool:
    """It waits for the client to speak first, as MySQL's client waits for the server."""
    with suppress(OSError), socket.create_connection((address.host, address.port), timeout=2) as server:
        server.sendall(_POSTGRESQL_SSL_REQUEST)
        return server.recv(2) in (b"S", b"N")
    return False


def _postgresql_error() -> DatabaseError:
    return DatabaseError(
        f"{NOT_POSTGRESQL}. Unset {VARIABLE}, and leave out `copy` and --allow-database-writes: the rest works."
    )


def _tls(address: Address) -> ssl.SSLContext | None:
    """None leaves it to PyMySQL, which encrypts if the server can."""
    if address.ssl_mode in ("DISABLED", "PREFERRED"):
        return None
    try:
        context = ssl.create_default_context(cafile=address.ssl_ca)
        if address.ssl_cert:
            context.load_cert_chain(address.ssl_cert, address.ssl_key, password="")
    except OSError as error:
        raise DatabaseError(
            f"{VARIABLE}: the file of ssl-ca, ssl-cert or ssl-key can't be used ({error.strerror}). "
            "Name PEM files that this process can read, and a key without a passphrase."
        ) from None
    # The certificates that MySQL and Cloud SQL generate lack extensions that Python 3.13 asks for.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = address.ssl_mode == "VERIFY_IDENTITY"
    if address.ssl_mode == "REQUIRED":
        context.verify_mode = ssl.CERT_NONE
    return context


def _explain(address: Address, code: int | None, said: str, seconds: int) -> str:
    where = f"The database at {address}"
    if code == 1045:
        return (
            f"{where} refused the user or the password in {VARIABLE}. Check both, that special characters in them "
            "are percent-escaped, and that the account may connect from here."
        )
    if code in _DENIED:
        return f"{where} denied a right to the account in {VARIABLE}: {said}. Grant it, or use another account."
    if code in (1040, 1203, 1226):
        return f"{where} has no connection left: {said}. Close idle connections, or raise the limit."
    if code == 3159:
        return f"{where} takes only TLS. Add ?ssl-mode=REQUIRED to {VARIABLE}."
    if code == 2026 or "[SSL" in said:
        return f"TLS with the database at {address} failed: {said}. Check ssl-mode and ssl-ca in {VARIABLE}."
    if code == 2003:
        reason = re.sub(r"^Can't connect to MySQL server on '.*?' \((.*)\)$", r"\1", said)
        way = _WAY_FROM_A_POD if "KUBERNETES_SERVICE_HOST" in os.environ else "any port-forward"
        return f"{where} can't be reached: {reason}. Check the host and port in {VARIABLE}, and {way}."
    if code in (1205, 1969, 3024):
        return f"{where} did not finish a statement within {duration(seconds)}: {said}. Try when it is less busy."
    if code in _LOST and "timed out" in said:
        return f"{where} did not answer in time. Check that it is a running MySQL or MariaDB, and any port-forward."
    if code in _LOST:
        return f"The connection to the database at {address} was lost. Check that it is running, and any port-forward."
    if code in (1290, 1836):
        return f"{where} is read-only: {said}. To write, name the primary server in {VARIABLE}."
    if code == 1049:
        return f"{where} lacks a schema: {said}. Name yours in {VARIABLE}: …:PORT/SCHEMA?metadata-schema=SCHEMA."
    return f"{where} answered with an error: {said}" + (f" (error {code})." if code else ".")
