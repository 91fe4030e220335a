"""Real PostgreSQL, PgBouncer, Redis and Temporal servers on loopback, for tests and benchmarks.

Each keeps its port and its data across `stop`, `kill` and `restart`. As a context manager, a
server starts on entry, and on exit stops and deletes its folder.
"""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parent.parent


class MissingProgramError(Exception):
    """A server's program is not installed."""


def find_program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [CHECKOUT / ".services/bin", *os.get_exec_path(), *debian, "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if found is None:
        raise MissingProgramError(f"{name} is not installed; .ci/install-services installs it")
    return Path(found).resolve()


def free_port():
    """The port is left in TIME_WAIT: a server may ask for it, but no one gets it by chance."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        listener.accept()[0].close()
        return listener.getsockname()[1]


class Server:
    program_name: str
    stop_signal = signal.SIGTERM
    discard_signal = signal.SIGKILL
    refuses_root = True

    def __init__(self):
        self.program = find_program(self.program_name)
        self.port = free_port()
        self.process = None
        # Not pytest's temporary folder, which the unprivileged user could not enter.
        self.folder = Path(tempfile.mkdtemp(prefix=f"stepwell-{self.program_name}-"))
        self.run_as = {}
        if self.refuses_root and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.run_as = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def arguments(self):
        raise NotImplementedError

    def answers(self):
        raise NotImplementedError

    def spawn(self, *command):
        with open(self.folder / "log", "ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self.run_as,
            )

    def failure(self):
        return RuntimeError(f"{self.program} did not start:\n{(self.folder / 'log').read_text()}")

    def start(self):
        """Return once the server answers."""
        self.process = self.spawn(self.program, *self.arguments())
        deadline = time.monotonic() + 60
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise self.failure()
            time.sleep(0.02)

    def stop(self, how=None):
        """Shut down cleanly, dropping the clients."""
        if self.process is not None:
            self.process.send_signal(how or self.stop_signal)
            self.process.wait(60)
            self.process = None

    def kill(self):
        """Crash: SIGKILL the server and its children."""
        children = []
        if self.process.poll() is None:
            # Frozen first, so that it starts no child that we would miss.
            self.process.send_signal(signal.SIGSTOP)
            children = psutil.Process(self.process.pid).children(recursive=True)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        # PostgreSQL will not start while an old child still holds its shared memory.
        for child in children:
            with suppress(psutil.NoSuchProcess):
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.005)
        self.process.kill()
        self.process.wait()
        self.process = None

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop(self.discard_signal)
        shutil.rmtree(self.folder)


class SqlServer(Server):
    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def answers(self):
        import psycopg

        try:
            psycopg.connect(self.url(), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True


class Postgres(SqlServer):
    program_name = "postgres"
    stop_signal = signal.SIGINT
    # Frees its shared memory, but spends no time on writing out data that is about to go.
    discard_signal = signal.SIGQUIT

    def __init__(self):
        super().__init__()
        self.numbers = itertools.count()
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        if self.spawn(self.program.with_name("initdb"), *options, "--no-sync", "data").wait():
            raise self.failure()

    def arguments(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=300"]
        return ["-D", "data", "-p", str(self.port), *(f"--{setting}" for setting in settings)]

    def execute(self, sql):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql)

    def create_database(self):
        """Make an empty database and return its name."""
        name = f"test_{next(self.numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return name


class PgBouncer(SqlServer):
    """Pools every database of `postgres` in transaction mode."""

    program_name = "pgbouncer"

    def __init__(self, postgres):
        super().__init__()
        (self.folder / "users").write_text('"postgres" ""\n')
        # Round robin makes a client that relies on session state fail at once, not by chance.
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = trust\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 5\nmax_client_conn = 500\nserver_round_robin = 1\n"
            "server_login_retry = 1\nserver_idle_timeout = 5\n"
        )

    # Since PgBouncer 1.23, SIGTERM waits for the clients to leave. It has nothing to save.
    stop_signal = signal.SIGKILL

    def arguments(self):
        return ["pgbouncer.ini"]


class Redis(Server):
    """Syncs every write to its append-only file, so a crash loses nothing."""

    program_name = "redis-server"
    refuses_root = False

    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def arguments(self):
        durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        return ["--bind", "127.0.0.1", "--port", str(self.port), *durable]

    def answers(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(64) == b"+PONG\r\n"
        except OSError:
            return False


class Temporal(Server):
    """Temporal's development server, which keeps its history in memory."""

    program_name = "temporal"
    refuses_root = False

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def spawn(self, *command):
        return super().spawn("env", "TEMPORAL_VERSION_CHECK_DISABLED=1", *command)

    def arguments(self):
        quiet = ["--headless", "--log-level", "error"]
        return ["server", "start-dev", "--ip", "127.0.0.1", "--port", str(self.port), *quiet]

    def answers(self):
        # Asked before the port is open, Temporal's own client would back off for seconds.
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
        asking = [self.program, "operator", "namespace", "describe", "--namespace", "default"]
        return not subprocess.run(
            [*asking, "--address", self.address], capture_output=True
        ).returncode
