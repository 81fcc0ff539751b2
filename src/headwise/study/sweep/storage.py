"""Where a sweep's trials are kept: SQLite in its folder, or PostgreSQL. Each comes with locks that die with a worker.

A worker holds its trial's lock. A running trial whose lock is free has therefore lost its worker, which is known at
once. Optuna's heartbeat knows only after a grace period, and never if the worker died before its first beat.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import optuna
import sqlalchemy
from filelock import FileLock, Timeout

from headwise.errors import HeadwiseError
from headwise.files import digest

# So that the server frees the locks of a host that has vanished within two minutes, not two hours.
_KEEPALIVE = "SET tcp_keepalives_idle = 60; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 6"


class Storage:
    def __init__(self, folder: Path, server: str | None) -> None:
        self.folder, self.server = folder, server
        folder.mkdir(parents=True, exist_ok=True)
        if server:
            url, options = f"postgresql+psycopg://{server.partition('://')[2]}", {"connect_timeout": 15}
            try:
                self._sessions = sqlalchemy.create_engine(
                    url, connect_args=options, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
                )
            except ImportError:
                raise HeadwiseError("machines.sweep_storage needs a driver: pip install 'psycopg[binary]'.") from None
        else:
            url, options = f"sqlite:///{(folder / 'optuna.db').as_posix()}", {"timeout": 60}
        with self.lock("tables"):  # processes that create them together crash
            self.trials = optuna.storages.RDBStorage(url, {"connect_args": options, "pool_pre_ping": True})

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        """Yields whether the lock is now held. Without `wait`, it may be another's."""
        key = digest("headwise", name)[:15]
        if self.server:
            session = self._sessions.connect()
            try:
                session.exec_driver_sql(_KEEPALIVE)
                call = sqlalchemy.func.pg_advisory_lock if wait else sqlalchemy.func.pg_try_advisory_lock
                yield bool(session.scalar(sqlalchemy.select(call(int(key, 16))))) or wait
            finally:
                session.invalidate()  # the lock goes with the connection, which may have broken already
            return
        with ExitStack() as stack:
            try:
                held = bool(stack.enter_context(FileLock(self.folder / "locks" / key, timeout=-1 if wait else 0)))
            except Timeout:
                held = False
            yield held


@contextmanager
def storage_errors(folder: Path, server: str | None) -> Iterator[None]:
    try:
        yield
    except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        cause = getattr(error, "orig", None) or getattr(error.__cause__, "orig", None) or error
        reason = str(cause).strip().split("\n")[0]
        raise HeadwiseError(
            f"The sweep's storage, {server or folder / 'optuna.db'}, cannot be used: {reason}. "
            "Once it can, the same command resumes the sweep."
        ) from None
