"""One folder for each fault. docs/catalogue.md describes the files in it."""
