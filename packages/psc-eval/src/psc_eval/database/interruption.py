"""Makes Ctrl-C during a query a prompt `KeyboardInterrupt`, as it is everywhere else."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb


@contextmanager
def interruptible(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    try:
        with _stopping_on_signal(connection):
            yield
    except Exception as error:
        if is_interruption(error):
            raise KeyboardInterrupt from None
        raise


def is_interruption(error: Exception) -> bool:
    """Return whether an error is one of DuckDB's forms of Ctrl-C."""
    if isinstance(error, RuntimeError):
        return str(error) == "Query interrupted"
    if isinstance(error, duckdb.InterruptException):
        return True
    # It came while DuckDB was calling Python.
    return isinstance(error, duckdb.Error) and "Error: KeyboardInterrupt" in str(error)


@contextmanager
def _stopping_on_signal(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Stop the query from a second thread, which Python wakes through a socket.

    DuckDB looks for signals only between its tasks, and not while it waits for one of its threads.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    earlier_fd = signal.set_wakeup_fd(sender.fileno())

    def watch() -> None:
        with receiver:
            while signals := receiver.recv(64):
                if signal.SIGINT in signals:
                    connection.interrupt()
                if earlier_fd != -1:  # An event loop, such as a notebook's, waits for them too.
                    with suppress(OSError):
                        os.write(earlier_fd, signals)

    watcher = threading.Thread(target=watch, daemon=True)
    try:
        watcher.start()
        yield
    finally:
        signal.set_wakeup_fd(earlier_fd)
        sender.close()
        if watcher.is_alive():
            watcher.join()
