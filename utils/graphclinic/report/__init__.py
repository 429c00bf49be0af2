"""How a diagnosis is shown: its sentences, its JSON and its HTML."""
