"""Two replicas and two workers on one store, and the faults that can befall them."""

import asyncio
import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from tests.cluster.campaign.ledger import CLIENT_TIMEOUT, TIMEOUT, Fault, Stored
from tests.cluster.servers import PostgresServer, Wire, free_port

_APP = "tests.cluster.campaign.app"
_ANYWHERE = ("kill_replica", "kill_worker", "freeze_replica", "freeze_worker", "fill_disk")
_NETWORK = ("restart_database", "cut_connections", "lose_commits", "hang_connections")


class Cluster:
    def __init__(self, kind, folder, environment, random, stack, longest_freeze):
        self.folder, self.random, self.faults = Path(folder), random, []
        self._longest_freeze = longest_freeze
        self.server = self.wire = None
        self.is_restarting = False
        """Whether a process is still starting, which under load outlasts its fault."""
        self.kinds = [*_ANYWHERE, "replace_worker"]
        store = self.file = str(self.folder / "store.db")
        if kind == "postgres":
            self.server = stack.enter_context(PostgresServer(fsync=False))
            self.wire = stack.enter_context(Wire(self.server))
            store = self.wire.url
            self.kinds += _NETWORK
        self._environment = os.environ | environment | {"CALLGATE_STORE": store}
        self.ports = [free_port(), free_port()]
        worker = ["callgate", "worker", f"{_APP}:gate", "--concurrency", "8"]
        self._commands = [*([_APP, str(port)] for port in self.ports), worker, worker]
        if self.server:
            self._commands[0].append("presuming")
        self.processes = []
        stack.callback(self._kill_all)
        self.processes += map(self._spawn, range(4))

    def _spawn(self, index):
        with (self.folder / f"{index}.log").open("a") as log:
            command = [sys.executable, "-m", *self._commands[index]]
            root = Path(__file__).parents[3]
            return subprocess.Popen(command, env=self._environment, cwd=root, stderr=log)

    def _kill_all(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def logs(self):
        return "".join(file.read_text(errors="replace") for file in self.folder.glob("*.log"))

    def wrong_presumptions(self):
        return self.server.wrong_presumptions() if self.server else 0

    async def ready(self):
        """Waits for every process to have started. One that ends by itself is a failure."""
        while True:
            if any(process.poll() is not None for process in self.processes):
                raise AssertionError(f"A process ended by itself:\n{self.logs()[-3000:]}")
            workers = [(self.folder / f"{index}.log").read_bytes() for index in (2, 3)]
            replicas = [await self.ask(index, "doubts", "nobody", []) for index in (0, 1)]
            if None not in replicas and all(b"Working for" in log for log in workers):
                return
            await asyncio.sleep(0.1)

    async def ask(self, replica, *request, seconds=CLIENT_TIMEOUT):
        """The replica's answer, or None. A client gives up before the write's own deadline."""
        try:
            async with asyncio.timeout(seconds):
                reader, writer = await asyncio.open_connection("127.0.0.1", self.ports[replica])
                with closing(writer):
                    writer.write(json.dumps(request).encode() + b"\n")
                    return json.loads(await reader.readline() or "null")
        except OSError:
            return None

    async def suffer(self, kind):
        start = time.time()
        verb, _, role = kind.partition("_")
        if role in ("replica", "worker"):
            index = self.random.randrange(2) + (2 if role == "worker" else 0)
            pid = self.processes[index].pid
            await getattr(self, f"_{verb}")(index)
            if verb != "replace":  # A worker that is asked to stop excuses no doubt.
                # A frozen process can hold a lock of the store's, and so harm the others.
                self.faults.append(Fault(kind, start, time.time(), pid if verb == "kill" else None))
        else:
            await getattr(self, f"_{kind}")()
            self.faults.append(Fault(kind, start, time.time()))
        await self.ready()
        self.is_restarting = False

    async def _kill(self, index):
        self.processes[index].kill()
        self._restart(index)

    def _restart(self, index):
        self.processes[index].wait()
        if (log := self.folder / f"{index}.log").exists():
            log.rename(self.folder / f"{index}-{self.processes[index].pid}.log")
        self.processes[index], self.is_restarting = self._spawn(index), True

    async def _replace(self, index):
        await self.stop(index)
        self._restart(index)

    async def stop(self, index):
        self.processes[index].terminate()
        code = await asyncio.to_thread(self.processes[index].wait, 60)
        assert code == 0, f"Process {index} ended with {code}:\n{self.logs()[-3000:]}"

    async def _freeze(self, index):
        self.processes[index].send_signal(signal.SIGSTOP)
        await asyncio.sleep(self.random.uniform(TIMEOUT + 0.5, self._longest_freeze))
        self.processes[index].send_signal(signal.SIGCONT)

    async def _fill_disk(self):
        """A limit on the size of the store's files: writes fail, some of them half way."""
        size = self.random.randrange(1, 2**16)
        if self.server:
            await asyncio.to_thread(self.server.limit_files, size)
            await asyncio.sleep(2)
            return await self._restart_database()
        for limit, seconds in ((size, 2), (resource.RLIM_INFINITY, 0)):
            for process in self.processes:
                resource.prlimit(
                    process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY)
                )
            await asyncio.sleep(seconds)

    async def _restart_database(self):
        await asyncio.to_thread(self.server.stop)
        await asyncio.sleep(self.random.uniform(0, 1))
        await asyncio.to_thread(self.server.start)

    async def _cut_connections(self):
        for _ in range(10):
            self.wire.cut()
            await asyncio.sleep(self.random.uniform(0.02, 0.15))

    async def _lose_commits(self):
        self.wire.lose_commit = lambda sent: os.urandom(1)[0] < 64
        await asyncio.sleep(1.5)
        self.wire.lose_commit = lambda sent: False

    async def _hang_connections(self):
        self.wire.hanging = True
        await asyncio.sleep(0.5)
        self.wire.hanging = False
        await asyncio.sleep(6)  # Until each process has given up its dead connections.

    def _rows(self, sql):
        """Straight from the database, so that the verdict does not rest on callgate's word."""
        if self.server:
            return self.server.sql(sql.replace("FROM ", "FROM callgate."))
        with closing(sqlite3.connect(self.file, timeout=30)) as connection:
            return connection.execute(sql).fetchall()

    def audit_faults(self):
        command = [sys.executable, "-m", "callgate", "audit", f"{_APP}:gate", "--verify", "--json"]
        root = Path(__file__).parents[3]
        done = subprocess.run(command, env=self._environment, cwd=root, stdout=subprocess.PIPE)
        found = json.loads(done.stdout)
        return found["faults"] if found["records"] else ["it is empty"]

    def unfinished(self):
        return self._rows(
            "SELECT id, tool, state FROM tickets WHERE state IN ('approved', 'running') "
            "OR (state = 'in_doubt' AND tool IN ('refund', 'credit', 'payout', 'upsert', "
            "'grant', 'wire', 'queued_wire'))"
        )

    def tickets(self):
        starts, doubted = defaultdict(list), set()
        for id, status, at in self._rows(
            "SELECT ticket, status, first_at FROM audit WHERE status = 'in_doubt' OR "
            "(status = 'running' AND (event IN ('start', 'rerun') OR "
            "(event = 'call' AND tool <> 'ship')))"
        ):
            doubted.add(id) if status == "in_doubt" else starts[id].append(at)
        return [
            Stored(id, json.loads(arguments)["number"], state, starts[id], id in doubted)
            for id, arguments, state in self._rows("SELECT id, arguments, state FROM tickets")
        ]
