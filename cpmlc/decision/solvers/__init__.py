"""Linear programmes over the rules that an oracle gives. `optimise` is the way in."""
