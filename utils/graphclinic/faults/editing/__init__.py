"""What rewrites are written with. A rewrite reads source, runs nothing, and proposes edits."""
