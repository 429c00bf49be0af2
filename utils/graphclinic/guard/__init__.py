"""Keeping a run of the user's code away from the user's files.

Only the user's own complete run may change their files. Every other run is guarded, in two ways
that work together:

- `confine` asks the operating system to refuse every write outside one folder. Linux can do that.
- `guarding` looks at each write that Python, TensorFlow or h5py is about to make. It redirects the
  write into a scratch `View`, or refuses it and names the path. Where the system cannot confine a
  process, this is the only guard, and so it also refuses child processes that it cannot follow.

Both guard against accidents, and not against code that tries to get out. Nothing here imports
NumPy or TensorFlow, because a program may set environment variables before it imports them.
"""

from graphclinic.guard.hooks import guard_this_process, guarding
from graphclinic.guard.landlock import confine
from graphclinic.guard.policy import Guard, Refusal, Refused, refusal_behind

__all__ = [
    "Guard",
    "Refusal",
    "Refused",
    "confine",
    "guard_this_process",
    "guarding",
    "refusal_behind",
]
