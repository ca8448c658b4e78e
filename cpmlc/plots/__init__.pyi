from .decisions import plot_partition as plot_partition
from .decisions import plot_simplex as plot_simplex
from .decisions import plot_solution as plot_solution
from .decisions import plot_tradeoff as plot_tradeoff
from .repairs import plot_gaps as plot_gaps
from .repairs import plot_ranking as plot_ranking
from .repairs import plot_violations as plot_violations
from .sets import plot_sets as plot_sets
