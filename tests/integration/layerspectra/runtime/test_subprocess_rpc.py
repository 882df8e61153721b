"""Requests to real child processes, and their lifetimes."""

import asyncio
import sys
from pathlib import Path

import psutil
import pytest
from pydantic import BaseModel

from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.child_process import ChildProcess
from layerspectra.runtime.subprocess_rpc import call_child, call_once, run_in_subprocess
from tests.support.installation import Installation, wait_for_exit, wait_until

MODULE = "example_child"
MODULE_SOURCE = """
import os, pathlib, sys, tempfile, time
from pydantic import BaseModel
from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.subprocess_rpc import serve_requests

class Request(BaseModel):
    action: str
    text: str = ""

def handle_request(request):
    print("output of a library", sys.stdin.read())
    if request.action == "reject":
        raise LayerSpectraError("undecodable \\udcff")
    if request.action == "crash":
        raise RuntimeError("private detail")
    if request.action == "sleep":
        with tempfile.TemporaryDirectory(dir=request.text) as directory:
            pathlib.Path(directory, str(os.getpid())).touch()
            time.sleep(600)
    return request

if __name__ == "__main__":
    serve_requests(Request, handle_request)
"""


class Request(BaseModel):
    action: str
    text: str = ""


@pytest.fixture(autouse=True)
def child_module(tmp_path, monkeypatch):
    (tmp_path / f"{MODULE}.py").write_text(MODULE_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")


@pytest.fixture
def sleep_request(tmp_path):
    (directory := tmp_path / "scratch").mkdir()
    return Request(action="sleep", text=str(directory))


def wait_for_sleeping_child(request):
    (pid_path,) = wait_until(lambda: list(Path(request.text).glob("*/*")))
    return psutil.Process(int(pid_path.name))


def test_child_serves_requests_after_an_error_and_despite_using_its_standard_streams(capfd):
    large_request = Request(action="echo", text="é\n\x1e" * 100_000)
    with ChildProcess(MODULE) as process:
        with pytest.raises(LayerSpectraError, match=r"^undecodable \?$"):
            call_child(process, Request(action="reject"))
        assert Request.model_validate_json(call_child(process, large_request)) == large_request
        assert process.stop_gracefully(timeout=60) == 0
    assert capfd.readouterr().err.count("output of a library") == 2


def test_unexpected_exception_is_logged_and_reported_as_the_crash_message(capfd):
    with pytest.raises(LayerSpectraError, match=r"^It crashed\.$"):
        call_once(ChildProcess(MODULE), Request(action="crash"), "It crashed.")
    assert "private detail" in capfd.readouterr().err


def test_call_times_out(sleep_request):
    with ChildProcess(MODULE) as process, pytest.raises(TimeoutError):
        call_child(process, sleep_request, timeout=0.1)
    assert process.exit_code == -9


def test_cancelling_the_task_stops_the_child_and_lets_it_clean_up(sleep_request):
    async def start_and_cancel():
        task = asyncio.create_task(run_in_subprocess(MODULE, sleep_request, ""))
        child = await asyncio.to_thread(wait_for_sleeping_child, sleep_request)
        task.cancel()
        await asyncio.wait([task])
        return child

    assert wait_for_exit([asyncio.run(start_and_cancel())])
    assert list(Path(sleep_request.text).iterdir()) == []


def test_busy_child_exits_and_cleans_up_when_its_parent_is_killed(sleep_request, tmp_path):
    parent_source = (
        f"from {MODULE} import Request; from layerspectra.runtime.subprocess_rpc import *; "
        f"call_child(ChildProcess({MODULE!r}), {sleep_request!r})"
    )
    with Installation(tmp_path) as installation:
        parent = installation.spawn_process(sys.executable, "-c", parent_source)
        child = wait_for_sleeping_child(sleep_request)
        parent.kill()
        assert wait_for_exit([child])
    assert list(Path(sleep_request.text).iterdir()) == []
