"""A PostgreSQL and a PgBouncer of our own, on loopback, each in a folder that goes with it."""

import os
import re
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psycopg

PASSWORD = "s3cret-of-the-tests"
# Both servers refuse to run as root.
_AS = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


class Missing(Exception):
    pass


def program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = os.pathsep.join([os.environ.get("PATH", ""), *map(str, debian), "/usr/sbin"])
    if not (found := shutil.which(name, path=path)):
        raise Missing(f"needs the program {name}")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class _Server:
    quit = signal.SIGTERM

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="callgate-server-"))
        if _AS:
            shutil.chown(self.folder, "nobody")
        self.port = free_port()
        self.url = self.url_at(self.port)
        self.process = None

    @staticmethod
    def url_at(port):
        return f"postgresql://app:{PASSWORD}@127.0.0.1:{port}/postgres"

    def start(self):
        log = self.folder / "log"
        # It ends when we do, even if we are killed.
        tied = ["setpriv", "--pdeathsig", self.quit.name[3:]] if shutil.which("setpriv") else []
        with log.open("a") as output:
            self.process = subprocess.Popen(
                tied + self.command, cwd=self.folder, stdout=output, stderr=output, **_AS
            )
        while self.process.poll() is None:
            try:
                return psycopg.connect(self.url, connect_timeout=5).close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError(log.read_text()[-2000:])

    def stop(self):
        if self.process:
            self.process.send_signal(self.quit)
            self.process.wait()

    def sql(self, statement, *parameters):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class PostgresServer(_Server):
    """`stop` is a crash: the next `start` recovers from the log."""

    quit = signal.SIGQUIT

    def __init__(self, fsync=True):
        initdb, postgres = program("initdb"), program("postgres")
        super().__init__()
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = "-D data -U app --pwfile password -A password -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [initdb, *options.split()], cwd=self.folder, check=True, capture_output=True, **_AS
        )
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "on" if fsync else "off",
        }
        self.command = [postgres, "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]

    def limit_files(self, size):
        """Its writes past this offset of any file fail, as on a full disk, until it restarts."""
        pid = self.process.pid
        for each in [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]:
            command = [program("prlimit"), f"--pid={each}", f"--fsize={size}:"]
            subprocess.run(command, capture_output=True, **_AS)  # It may have ended meanwhile.

    def wrong_presumptions(self):
        return (self.folder / "log").read_bytes().count(b'integer: "Harmless')

    def hang_up(self):
        """Tells each connection's process to end, without waiting. Gives their ids."""
        rows = self.sql(
            "SELECT pid, pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        return [pid for pid, _ in rows]


class Pooler(_Server):
    """Gives each transaction the next of a few server connections."""

    def __init__(self, server, connections=4):
        self.command = [program("pgbouncer"), "pooler.ini"]
        super().__init__()
        (self.folder / "users").write_text(f'"app" "{PASSWORD}"\n')
        (self.folder / "pooler.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = plain\nauth_file = users\npool_mode = transaction\n"
            f"default_pool_size = {connections}\nserver_round_robin = 1\n"
        )
        for file in self.folder.iterdir():
            file.chmod(0o644)


def _spelled_out(data, prepared):
    """What a client sent, followed by the text of each prepared statement that it names."""
    prepared.update(re.findall(rb"P....(callgate_\d+)\0([^\0]*\0)", data, re.DOTALL))
    return data + b"".join(prepared.get(name, b"") for name in re.findall(rb"callgate_\d+", data))


class Wire:
    """The network between a gate and its server, which can be cut or left hanging."""

    def __init__(self, server):
        self._target = ("127.0.0.1", server.port)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = server.url_at(self._listener.getsockname()[1])
        self._open = set()
        self.down = False
        self.hanging = False
        """What is sent is lost, and a connection that has lost something never answers again."""
        self.lose_commit = lambda sent: False
        """Given what a transaction sent, says whether its commit's answer is lost."""
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client):
        self._open.add(client)
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sent, prepared = b"", {}
            while not self.down:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(2**16)):
                    break
                if self.hanging:
                    while client.recv(2**16):  # Not even the server's hanging up gets through.
                        pass
                    break
                (server if source is client else client).sendall(data)
                if source is client:
                    text = _spelled_out(data, prepared)
                    sent = text if b"BEGIN" in text else sent + text
                    if b"COMMIT\0" in text and self.lose_commit(sent):
                        server.recv(2**16)
                        break
        self._open.discard(client)

    def lose_one_commit(self, *marks):
        """That of the next transaction to send all of these."""
        once = [True]
        self.lose_commit = lambda sent: all(x in sent for x in marks) and once and once.pop()

    def cut(self):
        for client in list(self._open):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
