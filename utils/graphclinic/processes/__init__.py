"""Running code in another process, where an abort or an endless loop costs nothing."""

from graphclinic.processes.child import Child
from graphclinic.processes.service import tell
from graphclinic.processes.worker import Limits, Worker, WorkerLost

__all__ = ["Child", "Limits", "Worker", "WorkerLost", "tell"]
