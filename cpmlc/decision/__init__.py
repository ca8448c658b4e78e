"""Performance constraints: options, cells, the LP and its decomposition, rules, guarantees."""
