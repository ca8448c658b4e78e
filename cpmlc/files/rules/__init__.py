"""Files of rules and of hierarchies, read into plain clauses or a `hierarchy.Hierarchy`."""
