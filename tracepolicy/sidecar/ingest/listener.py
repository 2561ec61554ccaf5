"""This module accepts connections, keeps their number within a share of the open files, and closes the idle ones."""

import asyncio
import math
import resource
import socket
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge

from tracepolicy.sidecar import logs
from tracepolicy.sidecar.config import Address
from tracepolicy.sidecar.ingest.budget import MemoryBudget, Reservation

MOST_CONNECTIONS = 1024  # of one listener
_SHARE_OF_FILES = 5  # each of the three listeners may use a fifth, which leaves two fifths for the store
_FIRST_REQUEST_SECONDS, _IDLE_SECONDS = 30.0, 120.0
_SILENT_SECONDS = 3  # for which Linux keeps a connection that sends nothing from queuing ahead of others
_GRACE_SECONDS = 0.1  # no connection is closed for another sooner than this after its last progress
_PROGRESS_BYTES = 4096  # fewer are a trickle, which does not keep a connection open
_BACKLOG, _ACCEPTS_AT_ONCE, _SWEEP_SECONDS = 4096, 16, 1.0

_Reason = Literal["idle", "full", "memory"]


class ConnectionMetrics:
    """The metrics of all the listeners."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.open = Gauge("tracepolicy_connections", "Open connections.", ["listener"], registry=registry)
        text = "Connections that the sidecar closed."
        self.closed = Counter("tracepolicy_connections_closed", text, ["listener", "reason"], registry=registry)


class Connection:
    """An accepted connection, with when it last made progress and the bytes that it holds."""

    def __init__(self, listener: "Listener", sock: socket.socket) -> None:
        self._listener, self.socket = listener, sock
        self.transport: asyncio.Transport | None = None  # once any TLS handshake is over
        self.reservation = Reservation(listener.budget, self.close_for_memory)
        self.is_known = False  # whether a request on it has been served
        self.requests_in_work = 0
        self.progressed_at = time.monotonic()
        self._bytes_to_progress = 1

    def note_progress(self) -> None:
        self.progressed_at = time.monotonic()
        self._listener.requeue(self)

    def note_bytes(self, count: int) -> None:
        self._bytes_to_progress -= count
        if self._bytes_to_progress <= 0:
            self._bytes_to_progress = _PROGRESS_BYTES
            self.note_progress()

    @contextmanager
    def in_work(self, size: int) -> Iterator[None]:
        """Keep the connection open, and a whole request's bytes reserved, while its client waits for the answer."""
        whole = self.reservation.hand_over(size)
        self.requests_in_work += 1
        try:
            yield
        finally:
            whole.release()
            self.requests_in_work -= 1
            self.note_progress()

    @contextmanager
    def uploading(self, size: int | None, on_interrupt: Callable[[], object]) -> Iterator[None]:
        """Have a want of memory make this call during the block, rather than close the connection."""
        self.reservation.announced_size, self.reservation.on_interrupt = size, on_interrupt
        try:
            yield
        finally:
            self.reservation.announced_size, self.reservation.on_interrupt = None, self.close_for_memory

    def close_for_memory(self) -> None:
        self.close("memory")

    def close(self, reason: _Reason | None = None) -> None:
        """Close it at once, whatever is unsent. A `reason` says that we, and not the client, chose to."""
        if not self._listener.forget(self, reason):
            return
        self.reservation.release()
        if self.transport:
            self.transport.abort()
        else:
            with suppress(OSError):  # the handshake then fails, which closes the socket
                self.socket.shutdown(socket.SHUT_RDWR)


class Listener:
    """The sockets of one address. When it is full, a new connection takes the place of the one that is longest idle.

    `serve` sets a connection up, and `files_each` is how many open files one takes.
    """

    def __init__(
        self,
        name: str,
        budget: MemoryBudget,
        serve: Callable[[Connection], Coroutine[Any, Any, object]],
        metrics: ConnectionMetrics,
        files_each: int = 1,
    ) -> None:
        self.name, self.budget, self._serve = name, budget, serve
        self._closed = {reason: metrics.closed.labels(name, reason) for reason in get_args(_Reason)}
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        share = math.inf if files == resource.RLIM_INFINITY else files // _SHARE_OF_FILES // files_each
        self.capacity = int(max(1, min(MOST_CONNECTIONS, share)))
        self._loop = asyncio.get_running_loop()
        self._sockets: list[socket.socket] = []
        # Both are in the order of their last progress.
        self._new: dict[Connection, None] = {}
        self._known: dict[Connection, None] = {}
        metrics.open.labels(name).set_function(self.count)
        self._tasks: set[asyncio.Task[None]] = set()
        self._sweeping = self._loop.call_later(_SWEEP_SECONDS, self._sweep)

    def count(self) -> int:
        return len(self._new) + len(self._known)

    def listen(self, address: Address, *, both_families: bool = False) -> Address:
        """Listen on each address of the host, and return it with the port that was bound. Raises `OSError`.

        With `both_families`, a wildcard stands for IPv4 and IPv6 alike.
        """
        host, port = address
        is_dual = both_families and address.is_wildcard and socket.has_dualstack_ipv6()
        found = socket.getaddrinfo("::" if is_dual else host, port, type=socket.SOCK_STREAM)
        for family, _, _, _, (ip, _, *scope) in dict.fromkeys(found):
            if family == socket.AF_INET6 and len(found) > 1 and not _can_bind(str(ip)):
                continue  # `localhost` names ::1 even where IPv6 is off
            sock = socket.create_server((ip, port, *scope), family=family, backlog=_BACKLOG, dualstack_ipv6=is_dual)
            sock.setblocking(False)
            if hasattr(socket, "TCP_DEFER_ACCEPT"):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, _SILENT_SECONDS)
            self._sockets.append(sock)
            port = sock.getsockname()[1]
            self._resume(sock)
        return Address(host, port)

    def stop_listening(self) -> None:
        while self._sockets:
            self._loop.remove_reader(sock := self._sockets.pop())
            sock.close()

    async def close(self) -> None:
        self.stop_listening()
        self._sweeping.cancel()
        for connection in [*self._new, *self._known]:
            connection.close()
        await asyncio.gather(*self._tasks)

    def requeue(self, connection: Connection) -> None:
        if self.forget(connection):
            (self._known if connection.is_known else self._new)[connection] = None

    def forget(self, connection: Connection, reason: _Reason | None = None) -> bool:
        """Stop counting a connection, and return whether it was counted."""
        queue = self._new if connection in self._new else self._known
        if connection not in queue:
            return False
        del queue[connection]
        if reason:
            self._closed[reason].inc()
        return True

    def _resume(self, sock: socket.socket) -> None:
        if sock in self._sockets:
            self._loop.add_reader(sock, self._accept, sock)

    def _pause(self, sock: socket.socket) -> None:
        """Leave new connections in the system's queue for a moment."""
        self._loop.remove_reader(sock)
        self._loop.call_later(_GRACE_SECONDS / 4, self._resume, sock)

    def _accept(self, sock: socket.socket) -> None:
        # A closed connection's file is freed only in the loop's next turn, so few are accepted in one.
        for _ in range(min(_ACCEPTS_AT_ONCE, self.capacity // 8 + 1)):
            is_full = self.count() >= self.capacity
            if (idlest := self._idlest() if is_full else None) is None and is_full:
                return self._pause(sock)
            try:
                accepted, _ = sock.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return None
            except OSError as error:
                logs.warning("a connection cannot be accepted", listener=self.name, cause=error.strerror)
                return self._pause(sock)
            if idlest:
                idlest.close("full")
            self._new[connection := Connection(self, accepted)] = None
            self._tasks.add(task := self._loop.create_task(self._set_up(connection)))
            task.add_done_callback(self._tasks.discard)
        return None

    def _idlest(self) -> Connection | None:
        """Return the connection to close for a new one, if any may be.

        While many have yet to be served, it is one of those, so that a flood costs no sender its open connection.
        """
        queues = [self._new] if len(self._new) > self.capacity // 2 else [self._new, self._known]
        firsts = [next((each for each in queue if not each.requests_in_work), None) for queue in queues]
        idlest = min(filter(None, firsts), key=lambda each: each.progressed_at, default=None)
        return idlest if idlest and time.monotonic() - idlest.progressed_at >= _GRACE_SECONDS else None

    async def _set_up(self, connection: Connection) -> None:
        try:
            connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._serve(connection)
        except OSError:  # the client hung up, or does not speak TLS
            connection.close()
            if not connection.transport:
                connection.socket.close()
        else:
            if connection.transport and connection not in self._new and connection not in self._known:
                connection.transport.abort()  # it was closed while it was being set up

    def _sweep(self) -> None:
        now = time.monotonic()
        for queue, seconds in ((self._new, _FIRST_REQUEST_SECONDS), (self._known, _IDLE_SECONDS)):
            for each in [each for each in queue if now - each.progressed_at > seconds and not each.requests_in_work]:
                each.close("idle")
        self._sweeping = self._loop.call_later(_SWEEP_SECONDS, self._sweep)


def _can_bind(ipv6: str) -> bool:
    try:
        socket.create_server((ipv6, 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True
