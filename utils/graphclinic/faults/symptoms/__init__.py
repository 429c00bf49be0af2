"""What the experiments have seen, in the form in which detectors are asked about it."""
