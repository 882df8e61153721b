"""Python child processes that exchange Pydantic messages with their parent and never outlive it.

A child's standard input and output are pipes to the parent. The kernel closes them when the parent exits,
even after `kill -9`, and every child exits at the end of its input.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import FileIO
from multiprocessing.connection import wait
from threading import Thread
from time import monotonic
from typing import IO, Self

from pydantic import BaseModel, TypeAdapter

RECORD_SEPARATOR = b"\x1e"
READ_BYTES = 2**16


def write_message(pipe: IO[bytes], message: BaseModel) -> None:
    """Write `message` to an unbuffered pipe, or drop it if the reader has exited."""
    data = memoryview(RECORD_SEPARATOR + message.model_dump_json().encode() + b"\n")
    with suppress(BrokenPipeError):
        while data:
            data = data[pipe.write(data) :]


class Channel:
    """One end of a pair of pipes that carry JSON text sequences (RFC 7464).

    That framing lets the reader discard a message that was truncated by its writer's death, so several
    processes can write to one pipe in turn. A channel starts no thread, so its process can fork.
    """

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        """Take ownership of two unbuffered files."""
        self.reader, self.writer = reader, writer
        self._buffer = bytearray()

    def send_message(self, message: BaseModel) -> None:
        """Write `message`, or drop it if the peer has exited, which `receive_message` reports."""
        write_message(self.writer, message)

    def receive_message[Message](
        self, adapter: TypeAdapter[Message], timeout: float | None = None
    ) -> Message:
        """Return the next complete message.

        Raises:
            TimeoutError: If none arrives within `timeout` seconds.
            EOFError: If the peer has closed the pipe.
        """
        deadline = None if timeout is None else monotonic() + timeout
        end = self._buffer.find(b"\n")
        while end < 0:
            if deadline is not None and not wait([self.reader.fileno()], max(deadline - monotonic(), 0)):
                raise TimeoutError
            if not (chunk := self.reader.read(READ_BYTES)):
                raise EOFError
            self._buffer += chunk
            end = self._buffer.find(b"\n", -len(chunk))
        record = self._buffer[self._buffer.rfind(RECORD_SEPARATOR, 0, end) + 1 : end]
        del self._buffer[: end + 1]
        return adapter.validate_json(record)

    def close(self) -> None:
        self.writer.close()
        self.reader.close()


class ChildProcess:
    """The parent's handle on `python -m module`, which must call `connect_to_parent`.

    The child has its own session, so Ctrl-C reaches only the top-level command, which stops its
    descendants in order.
    """

    def __init__(self, module: str, *arguments: str, environment: Mapping[str, str] | None = None) -> None:
        """Start the child, with `environment` added to this process's variables."""
        self._process = subprocess.Popen(
            build_python_command(module, *arguments),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(environment or {})},
            start_new_session=True,
        )
        assert self._process.stdin
        assert self._process.stdout
        self.channel = Channel(self._process.stdout, self._process.stdin)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Kill the child and close the channel."""
        self.kill()
        self.channel.close()

    @property
    def exit_code(self) -> int | None:
        """None while the child runs; `-N` if signal N killed it."""
        return self._process.poll()

    def terminate(self) -> None:
        """Send SIGTERM. Safe to call while another thread uses the channel."""
        self._process.terminate()

    def stop_gracefully(self, timeout: float) -> int:
        """Close the child's input, kill it unless it exits in `timeout` seconds, and return its exit code."""
        self.channel.writer.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        return self.kill()

    def kill(self) -> int:
        """Kill the child and its process group, and return its exit code."""
        if self._process.returncode is None:  # the PID cannot be reused until the child is reaped
            with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a zombie
                os.killpg(self._process.pid, signal.SIGKILL)
        return self._process.wait()


def build_python_command(module: str, *arguments: str) -> list[str]:
    """Return the command that runs `module`. `-P` stops the working directory from shadowing packages."""
    return [sys.executable, "-P", "-m", module, *arguments]


def connect_to_parent() -> Channel:
    """Move the parent's pipes to private descriptors, where no library or user model can disturb them.

    Standard input then reads from the null device, and standard output goes to standard error.
    """
    stdin, stdout, stderr = 0, 1, 2
    channel = Channel(FileIO(os.dup(stdin), "r"), FileIO(os.dup(stdout), "w"))
    with FileIO(os.devnull) as null_device:
        os.dup2(null_device.fileno(), stdin)
    os.dup2(stderr, stdout)
    return channel


def call_on_parent_exit(channel: Channel, callback: Callable[[], object]) -> None:
    """Discard further input in a background thread, and call `callback` when the parent closes it."""

    def wait_for_end_of_input() -> None:
        while channel.reader.read(READ_BYTES):
            pass
        callback()

    Thread(target=wait_for_end_of_input, daemon=True).start()
