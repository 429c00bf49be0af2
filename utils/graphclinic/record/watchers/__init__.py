"""The hooks under which a program runs. They look, and change nothing.

Each module watches one thing, and defines the events that it writes. Its watcher is a class whose
`listeners()` are keyed by the sites in `tfcompat/private.py`.
"""
