"""Repair of label sets, which is weighted partial MaxSAT.

The rules and the fixed cells are the hard constraints. Each label has a soft unit clause that it
keeps its value, whose weight is the cost of the change. For a row that starts as the set s::

    minimise    Σ cost[j] [y[j] ≠ s[j]]
    subject to  the rules hold for y,  y[j] = s[j] where j is fixed,  y in {0, 1}^m

`cpsat` is the reference model, and `branch_and_bound` the fast path.

References
----------
Li and Manyà (2009). MaxSAT, hard and soft constraints. In Handbook of Satisfiability.
"""
