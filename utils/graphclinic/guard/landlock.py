"""Asking Linux to refuse this process, and all its children, every write outside one folder.

The interface is described in the kernel's Documentation/userspace-api/landlock.rst.
"""

import ctypes
import os
import struct
import sys
from pathlib import Path

# Set it to "python" to try the guard of the other systems on Linux, as the tests do.
GUARD_VARIABLE = "GRAPHCLINIC_GUARD"

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_FOR_VERSION = _RULE_PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
_WRITE_FILE = 1 << 1
_CHANGE_ENTRIES = sum(1 << bit for bit in range(4, 14))  # remove, make and move files and folders
_TRUNCATE = 1 << 14  # from version 3
# Version 1 forbids every move between two folders, and TensorFlow needs one to save a checkpoint.
_OLDEST_VERSION = 2

_confined = False


def _system_call(number: int, *arguments: int | bytes | None) -> int:
    call = ctypes.CDLL(None, use_errno=True).syscall
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if (result := call(ctypes.c_long(number), *words)) < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return int(result)


def version() -> int:
    """The version of Landlock that can be used here, or 0."""
    if sys.platform != "linux" or os.environ.get(GUARD_VARIABLE) == "python":
        return 0
    try:
        found = _system_call(_CREATE_RULESET, None, 0, _ASK_FOR_VERSION)
    except OSError:  # an old kernel, or a container that hides the call
        return 0
    return found if found >= _OLDEST_VERSION else 0


def is_confined() -> bool:
    return _confined


def confine(folder: str | Path) -> None:
    """Do nothing where Landlock is missing. Call it before any thread starts, or that one is free.

    It cannot be undone.
    """
    global _confined
    if not (found := version()):
        return
    contents = _WRITE_FILE | (_TRUNCATE if found >= 3 else 0)
    everything = contents | _CHANGE_ENTRIES
    # Terminals and GPUs are files in /dev, CUDA names its threads in /proc, and the locks of
    # `multiprocessing` are files in /dev/shm.
    rules = {str(folder): everything, "/dev/shm": everything, "/dev": contents, "/proc": contents}
    ruleset = _system_call(_CREATE_RULESET, struct.pack("=Q", everything), 8, 0)
    for path in filter(os.path.isdir, rules):
        opened = os.open(path, os.O_PATH)
        rule = struct.pack("=Qi", rules[path], opened)
        _system_call(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0)
        os.close(opened)
    ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _system_call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    _confined = True
