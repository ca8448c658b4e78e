"""Label rules: the language, rule sets, checks of them, and mining."""
