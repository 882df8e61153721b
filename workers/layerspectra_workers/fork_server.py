"""The process that starts a supervisor's job processes, and kills each one when its lease expires.

A job process cannot enforce its own lease, because it may be in a long call that holds the GIL. For a CPU
worker on Linux, the fork server also imports torch once, which saves every forked job process seconds.
Forking is unsafe after CUDA or Metal is initialized, so other job processes execute a new interpreter.

A job process reads its request from its own pipe, and writes directly to the supervisor's pipe. The fork
server therefore never blocks on a frozen supervisor while a job runs.
"""

import gc
import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from io import FileIO
from time import monotonic

from layerspectra.runtime.child_process import Channel, build_python_command, connect_to_parent, write_message
from layerspectra.spec.registry import list_analyses
from layerspectra_workers import job_process
from layerspectra_workers.protocol import COMMAND_ADAPTER, JobExit, JobRequest
lazy from layerspectra.runtime.torch_internals import import_compiler

POLL_SECONDS = 0.05


@dataclass
class RunningJob:
    pid: int
    input_pipe: FileIO  # the job process exits when this closes, even if the fork server is killed

    def poll_exit(self, lease_deadline: float) -> JobExit | None:
        """Reap the process if it has exited, or kill it if `lease_deadline` has passed. None if it runs."""
        exited_pid, status = os.waitpid(self.pid, os.WNOHANG)
        if not exited_pid:
            if monotonic() < lease_deadline:
                return None
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        self.input_pipe.close()
        return JobExit(code=os.waitstatus_to_exitcode(status) if exited_pid else None)


def serve_commands(channel: Channel, is_preloaded: bool) -> None:
    """Run one job at a time until the supervisor closes `channel`, then kill the running job."""
    job, lease_deadline = None, 0.0
    while True:
        try:
            command = channel.receive_message(COMMAND_ADAPTER, POLL_SECONDS if job else None)
        except TimeoutError:
            if job and (job_exit := job.poll_exit(lease_deadline)):
                job = None
                channel.send_message(job_exit)
        except EOFError:
            if job:
                job.poll_exit(lease_deadline=0)
            return
        else:
            lease_deadline = command.lease_deadline
            if isinstance(command, JobRequest):
                job = _start_job(command, channel, is_preloaded)


def _start_job(request: JobRequest, channel: Channel, is_preloaded: bool) -> RunningJob:
    read_descriptor, write_descriptor = os.pipe()
    if pid := os.fork():
        os.close(read_descriptor)
        job = RunningJob(pid, FileIO(write_descriptor, "w"))
        write_message(job.input_pipe, request)
        return job
    try:
        os.dup2(read_descriptor, sys.stdin.fileno())
        os.dup2(channel.writer.fileno(), sys.stdout.fileno())
        os.close(read_descriptor)
        os.close(write_descriptor)
        channel.close()
        if not is_preloaded:
            os.execv(sys.executable, build_python_command(job_process.__name__))
        os._exit(job_process.main())
    finally:
        os._exit(1)  # an exception must never return a forked process to the server's loop


def _preload_modules() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with suppress(Exception):  # the job process gets the same error, and fails its run with it
        import_module("layerspectra.training.pipeline")
        import_compiler()
        for analysis in list_analyses():
            if analysis.package is None:  # a plug-in's runner might start threads, which makes forking unsafe
                import_module(analysis.runner.partition(":")[0])
    gc.freeze()  # or a job process's first garbage collection would copy every shared page


def main() -> None:
    channel = connect_to_parent()
    should_preload = sys.argv[1].startswith("cpu") and sys.platform == "linux"
    if should_preload:
        _preload_modules()
    serve_commands(channel, should_preload)
    os._exit(0)  # a normal exit spends about a second unloading torch


if __name__ == "__main__":
    main()
