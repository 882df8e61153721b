"""Request and response calls to a `ChildProcess`, which keep torch out of the server and the workers."""

import asyncio
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread, main_thread
from typing import Any, NoReturn

from pydantic import BaseModel, TypeAdapter

from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.child_process import ChildProcess, connect_to_parent


class _Response(BaseModel):
    result_json: str = "null"
    error_message: str | None = None


_RESPONSE_ADAPTER = TypeAdapter(_Response)


def call_child(process: ChildProcess, request: BaseModel, timeout: float | None = None) -> str:
    """Send `request` to a child that runs `serve_requests`, and return its handler's result as JSON.

    Raises:
        LayerSpectraError: If the handler raised one.
        TimeoutError: If no response arrives within `timeout` seconds. Kill the child then, or its late
            response would be taken for the next request's.
        EOFError: If the child exited without a response.
    """
    process.channel.send_message(request)
    response = process.channel.receive_message(_RESPONSE_ADAPTER, timeout)
    if response.error_message is not None:
        raise LayerSpectraError(response.error_message)
    return response.result_json


def call_once(process: ChildProcess, request: BaseModel, crash_message: str) -> str:
    """Like `call_child` without a timeout, but end the child afterwards, and report a crash as an error."""
    with process:
        try:
            return call_child(process, request)
        except EOFError:
            raise LayerSpectraError(crash_message) from None


async def run_in_subprocess(module: str, request: BaseModel, crash_message: str) -> str:
    """Await `call_once` on a new process for `module`. Cancellation terminates that process."""
    process = ChildProcess(module)
    # A call can take minutes, so it must not occupy one of the event loop's few shared threads.
    executor = ThreadPoolExecutor(max_workers=1)
    try:
        return await asyncio.wrap_future(executor.submit(call_once, process, request, crash_message))
    finally:
        process.terminate()
        executor.shutdown(wait=False)


def serve_requests[Request](
    request_type: type[Request], handler: Callable[[Request], BaseModel | None]
) -> NoReturn:
    """Respond to the parent's requests until it closes the channel, exits or sends SIGTERM.

    A running handler is interrupted by `SystemExit`, so that it removes its temporary files. A
    `LayerSpectraError` is raised again in the parent; any other exception is printed and ends the process.
    """
    channel, adapter = connect_to_parent(), TypeAdapter(request_type)
    requests: SimpleQueue[Request] = SimpleQueue()

    def receive_requests() -> None:
        try:
            while True:
                requests.put(channel.receive_message(adapter))
        except EOFError:
            pass
        except Exception:
            traceback.print_exc()
        signal.pthread_kill(main_thread().ident or 0, signal.SIGTERM)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        Thread(target=receive_requests, daemon=True).start()
        while True:
            channel.send_message(_handle_request(handler, requests.get()))
    except Exception:
        traceback.print_exc()
        os._exit(1)
    finally:
        os._exit(0)  # a normal exit spends about a second unloading torch


def _handle_request(handler: Callable[[Any], BaseModel | None], request: object) -> _Response:
    try:
        result = handler(request)
    except LayerSpectraError as error:
        # An undecodable file name in the message contains surrogates, which JSON cannot encode.
        return _Response(error_message=str(error).encode(errors="replace").decode())
    finally:
        with suppress(OSError):
            sys.stdout.flush()
    return _Response() if result is None else _Response(result_json=result.model_dump_json())


@contextmanager
def hide_server_paths(
    fallback_message: str,
    *,
    hidden_errors: tuple[type[Exception], ...] = (OSError,),
    hidden_directories: Iterable[Path] = (),
    path_labels: Mapping[Path, str] | None = None,
) -> Iterator[None]:
    """Raise I/O errors and `LayerSpectraError` again as a `LayerSpectraError` that names no server path.

    Args:
        fallback_message: Replaces a message that must be hidden. The original goes to standard error.
        hidden_errors: Exception types whose messages are always hidden.
        hidden_directories: A message that names one of these is hidden.
        path_labels: Each path is replaced by its label, and paths below it are made relative to it.
    """
    handled_errors: tuple[type[Exception], ...] = (LayerSpectraError, OSError, *hidden_errors)
    try:
        yield
    except handled_errors as error:
        message = str(error)
        for path, label in (path_labels or {}).items():
            message = message.replace(f"{path}/", "")
            if message.startswith(str(path)):
                message = label.capitalize() + message.removeprefix(str(path))
            message = message.replace(str(path), label)
        hidden_paths = (str(path) for root in hidden_directories for path in (root, root.resolve()))
        if isinstance(error, hidden_errors) or any(path in message for path in hidden_paths):
            print(error, file=sys.stderr)
            message = fallback_message
        raise LayerSpectraError(message) from error
