"""Running a program and watching it. The result is a `Recording`, which holds no verdict."""
