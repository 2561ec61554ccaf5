"""This module runs a server as a child process, and relays the lines between it and the client.

Pipes are read and written in threads. That suits any kind of file, and changes no flag of one that others share.
"""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO

from tracepolicy.model.errors import Error
from tracepolicy.proxy import messages
from tracepolicy.proxy.admission import Admission
from tracepolicy.proxy.catalog import Catalog
from tracepolicy.proxy.identities import new_episode
from tracepolicy.proxy.messages import BadMessage, Packet, RpcMessage
from tracepolicy.proxy.relay import McpRelay
from tracepolicy.sdk.provider import logger

_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_QUIET_SECONDS = 0.5  # after the server's exit; a process that it started may keep its output open for ever


class CannotStart(Error):
    """An error for a server's command that cannot be run. `status` is what a shell would exit with."""

    def __init__(self, program: str, cause: OSError) -> None:
        super().__init__(f"{program}: the server cannot be started: {cause.strerror}")
        self.status = 127 if isinstance(cause, FileNotFoundError) else 126


class _Writer:
    """A file that takes whole lines in order. Once its reader has gone, `is_broken` is set and lines are dropped."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._thread = file, ThreadPoolExecutor(1)
        self.is_broken = False

    async def write(self, data: bytes) -> None:
        await asyncio.shield(asyncio.wrap_future(self._thread.submit(self._write, data)))

    async def close(self) -> None:
        with suppress(OSError):
            await asyncio.wrap_future(self._thread.submit(self._file.close))

    def stop(self) -> None:
        """Let the thread end, so that the process need not wait for it."""
        self._thread.shutdown(wait=False)

    def _write(self, data: bytes) -> None:
        try:
            self._file.write(data if data.endswith(b"\n") else data + b"\n")
            self._file.flush()
        except (OSError, ValueError):
            self.is_broken = True


async def _lines(file: IO[bytes], longest: int) -> AsyncIterator[bytes | None]:
    """Yield each line, and None for one that is too long, which is never held whole."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes | None]()
    room = threading.Semaphore(2)

    def read() -> None:
        with suppress(OSError, ValueError):
            while room.acquire() and (line := file.readline(longest + 1)):
                is_whole = len(line) <= longest or line.endswith(b"\n")
                loop.call_soon_threadsafe(lines.put_nowait, line if is_whole else None)
                while not is_whole and (rest := file.readline(1 << 20)):
                    is_whole = rest.endswith(b"\n")
        loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()
    while (line := await lines.get()) != b"":
        yield line
        room.release()


class _Pipes:
    """The link of a stdio connection."""

    can_stream = True

    def __init__(self, relay: McpRelay, client: IO[bytes], server: IO[bytes]) -> None:
        self._relay, self._client, self._server = relay, _Writer(client), _Writer(server)
        self.is_relaying = False
        self.relayed = 0

    async def to_client(self, packet: Packet) -> None:
        await self._client.write(packet.data)

    async def to_server(self, packet: Packet) -> None:
        await self._server.write(packet.data)

    async def ask_server(self, request: RpcMessage) -> None:
        await self._server.write(request.data)

    def stop(self) -> None:
        self._client.stop()
        self._server.stop()

    async def read_client(self, file: IO[bytes]) -> None:
        async for line in _lines(file, messages.LONGEST_FROM_CLIENT):
            try:
                if line is None:
                    raise BadMessage(messages.INVALID_REQUEST, f"it is over {messages.LONGEST_FROM_CLIENT >> 20} MiB")
                if not line.strip():
                    continue
                if b"\r" in line.strip():
                    raise BadMessage(messages.PARSE_ERROR, "it holds a carriage return, where some servers end a line")
                await self._relay.from_client(messages.read_from_client(line), self)
            except BadMessage as refused:
                logger.warning("a message from the client was refused: %s", refused)
                await self._client.write(refused.response().data)
        await self._relay.finish_deciding()
        await self._server.close()

    async def read_server(self, file: IO[bytes]) -> None:
        async for line in _lines(file, messages.LONGEST_FROM_SERVER):
            self.is_relaying = True
            if line is None:
                cause = f"the server sent a message of over {messages.LONGEST_FROM_SERVER >> 20} MiB"
                logger.warning("%s, which was dropped", cause)
                await self._relay.fail_forwarded(self, cause)
            elif (packet := messages.read_from_server(_on_one_line(line))) is None:
                with suppress(OSError):  # it is most likely a log line, which would break the client
                    os.write(2, line)
            elif passed := await self._relay.from_server(packet):
                await self._client.write(passed.data)
            self.is_relaying, self.relayed = False, self.relayed + 1
            if self._client.is_broken:
                file.close()  # so that the server finds out, as it would with no proxy
        await self._client.close()


def _on_one_line(line: bytes) -> bytes:
    """Replace the carriage returns within a line, at which some clients would end it."""
    content = line.rstrip()
    return content.replace(b"\r", b" ") + line[len(content) :]


async def run(
    command: Sequence[str], environment: Mapping[str, str], admission: Admission, source: IO[bytes], sink: IO[bytes]
) -> int:
    """Relay until the server exits, and return its status, which is negative if a signal ended it."""
    try:
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
    except OSError as error:
        raise CannotStart(command[0], error) from None
    assert child.stdin and child.stdout
    for number in _PASSED_ON:
        asyncio.get_running_loop().add_signal_handler(number, child.send_signal, number)
    relay = McpRelay(admission, new_episode(), Catalog(admission.pins))
    pipes = _Pipes(relay, sink, child.stdin)
    from_client = asyncio.create_task(pipes.read_client(source))
    from_server = asyncio.create_task(pipes.read_server(child.stdout))
    exited = asyncio.create_task(asyncio.to_thread(child.wait))
    try:
        waiting: set[asyncio.Task[object]] = {from_client, from_server, exited}
        while not exited.done():
            done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()  # a fault in the proxy ends it, where the client would otherwise wait for ever
        from_client.cancel()
        for number in _PASSED_ON:
            asyncio.get_running_loop().remove_signal_handler(number)
        relayed = None
        while not from_server.done() and (pipes.is_relaying or relayed != pipes.relayed):
            relayed = pipes.relayed
            await asyncio.wait([from_server], timeout=_QUIET_SECONDS)
        return exited.result()
    finally:
        child.terminate()
        from_server.cancel()
        await relay.close("the server exited before it answered")
        pipes.stop()
