"""The tools' entry points. Each one checks its input, then records, analyzes and reports."""
