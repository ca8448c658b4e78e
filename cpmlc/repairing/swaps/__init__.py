"""The nearest valid ranking, by fewest neighbour swaps (nls) or preference swaps (ps).

Under nls the cost is Kendall's distance between calibrated rankings. Under ps it is the number of
pairwise preferences that must be reversed for their votes to give a valid label set. `cpsat` has
the reference models, `bfs` the paper's algorithm, and `neighbours` and `tournament` the fast paths.

References
----------
Park and Fürnkranz (2008). Multi-label classification with label constraints. ECML PKDD Workshop on
Preference Learning.
"""
