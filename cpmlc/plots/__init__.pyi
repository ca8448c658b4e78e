from .partition import plot_partition as plot_partition
from .repairs import plot_gaps as plot_gaps
from .repairs import plot_ranking as plot_ranking
from .repairs import plot_violations as plot_violations
from .scores import plot_simplex as plot_simplex
from .solutions import plot_solution as plot_solution
from .tradeoff import plot_tradeoff as plot_tradeoff
