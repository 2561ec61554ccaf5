"""This module runs a program in a network namespace of its own, from which it reaches only the test's own servers."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress

_SET_FLAGS, _UP = 0x8914, 0x1


def unshare():
    """Return the words that start a command in a new namespace, or None if this system gives none."""
    words = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    with suppress(OSError):
        return None if subprocess.run([*words, "true"], capture_output=True).returncode else words
    return None


def start(line, ports, **options):
    """Start a program whose loopback has these ports alone, each relayed to the same port outside."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            inside = [sys.executable, __file__, str(theirs.fileno()), ",".join(map(str, ports)), *map(str, line)]
            process = subprocess.Popen([*unshare(), *inside], pass_fds=[theirs.fileno()], **options)
        for port, descriptor in zip(ports, socket.recv_fds(ours, 1, len(ports))[1], strict=True):
            _in_background(_relay, socket.socket(fileno=descriptor), port, process)
    return process


def _in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _relay(listener, port, process):
    with listener:
        listener.settimeout(0.5)
        while process.returncode is None:
            with suppress(OSError):
                _in_background(_connect, listener.accept()[0], port)


def _connect(inner, port):
    with inner, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as outer:
        _in_background(_copy, inner, outer)
        _copy(outer, inner)


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def _enter(channel, ports, *line):
    with socket.socket(fileno=int(channel)) as outside:
        listeners = [socket.socket() for _ in ports.split(",")]
        fcntl.ioctl(listeners[0], _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        for listener, port in zip(listeners, ports.split(","), strict=True):
            listener.bind(("127.0.0.1", int(port)))
            listener.listen()
        socket.send_fds(outside, [b"."], [each.fileno() for each in listeners])
    os.execv(line[0], line)


if __name__ == "__main__":
    _enter(*sys.argv[1:])
