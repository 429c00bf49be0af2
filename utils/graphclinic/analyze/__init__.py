"""From a function or a recording to diagnostics. The experiments run here, on copies."""
