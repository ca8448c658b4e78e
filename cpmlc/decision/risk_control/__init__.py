"""Rules whose constraints hold for the population, by Learn then Test.

`guarantee.guaranteed_fit` shares δ between procedures. Each of `threshold_tests`, `sweep` and
`planning` supplies sequences of candidate rules and the rows that test them, and `fixed_sequence`
is the one tester of them all.
"""
