"""The error that Graph Clinic raises for input or surroundings it cannot work with."""


class ClinicError(Exception):
    """The message names the cause. The command line prints it and exits with 2."""


class OwnFailure(ClinicError):
    """Something went wrong in Graph Clinic itself. It says nothing about the user's code."""

    @classmethod
    def of(cls, cause: str) -> "OwnFailure":
        return cls(f"Graph Clinic itself failed, through no fault of your code: {cause}")
