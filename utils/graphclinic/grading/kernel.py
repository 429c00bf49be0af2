"""A fresh kernel for one student's notebook: guarded, and with limits on time and memory."""

import os
import queue
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import KernelManager

from graphclinic.errors import ClinicError
from graphclinic.processes.child import Child, Ending
from graphclinic.processes.trees import memory_of

_STARTUP_SECONDS = 300


# The guard comes first, because it only holds for the threads that start after it.
_GUARDED_KERNEL = """\
import pathlib, sys
from graphclinic.guard import Guard, guard_this_process
guard_this_process(Guard(pathlib.Path(sys.argv[2]).parent))
from ipykernel.kernelapp import launch_new_instance
launch_new_instance()
"""


class _ThisPython(KernelSpecManager):
    """Its kernel can change files only in the folder that holds its connection file."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        program = "; ".join(_GUARDED_KERNEL.splitlines())
        command = [sys.executable, "-P", "-c", program, "-f", "{connection_file}"]
        return KernelSpec(argv=[*command, "--HistoryManager.enabled=False"], language="python")


class Kernel:
    def __init__(self, folder: Path, private: Path, memory_gb: float) -> None:
        self._memory = memory_gb * 2**30
        self._manager = KernelManager(
            kernel_spec_manager=_ThisPython(), connection_file=str(private / "kernel.json")
        )
        environment = {
            **os.environ,
            "IPYTHONDIR": str(private / "ipython"),
            "CUDA_VISIBLE_DEVICES": "-1",
            "MPLBACKEND": "agg",
            "PIP_DRY_RUN": "1",  # for a setup cell that calls pip itself
            "TPU_SKIP_MDS_QUERY": "1",
        }
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._manager.start_kernel(cwd=str(folder), env=environment, **quiet)
        self._child = Child(self._manager.provisioner.process)  # type: ignore[union-attr]
        self._client = self._manager.client()
        self._client.start_channels(iopub=False, stdin=False, hb=False)  # outputs play no part
        self._request = ""
        self._reply: dict[str, str] = {}

    def prepare(self, source: str) -> None:
        ending = self.run(source, _STARTUP_SECONDS)
        if ending == "memory":
            raise ClinicError("TensorFlow alone needs more memory than --memory allows")
        if ending != "finished" or self._reply["status"] != "ok":
            raise ClinicError(f"the kernel did not start: {self._reply.get('evalue', ending)}")

    def run(self, source: str, seconds: float) -> Ending:
        self._request = self._client.execute(source, allow_stdin=False, stop_on_error=False)
        return self._wait(seconds)

    def interrupt(self) -> bool:
        """Whether the kernel is usable again. Native code does not listen."""
        self._manager.interrupt_kernel()
        return self._wait(5) == "finished"

    def _answers_within(self, seconds: float) -> bool:
        with suppress(queue.Empty):
            reply = self._client.get_shell_msg(timeout=seconds)
            if reply["parent_header"].get("msg_id") == self._request:
                self._reply = reply["content"]
                return True
        return False

    def _wait(self, seconds: float) -> Ending:
        ending = self._child.wait(seconds, self._memory, answers_within=self._answers_within)
        # A quick cell can pass the limit between two measurements.
        if ending == "finished" and memory_of(self._child.popen.pid) > self._memory:
            return "memory"
        return ending

    def close(self) -> None:
        self._child.close()
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)
