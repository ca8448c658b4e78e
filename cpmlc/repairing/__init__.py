"""The nearest valid label set or ranking: objectives and their exact solvers.

`repair` poses a `task`, and `running` hands its broken rows to a solver and checks the answers.
Label sets go through `auto`, which chooses among the solvers of `sets` and `hierarchies`. Rankings
go to `swaps`.
"""
