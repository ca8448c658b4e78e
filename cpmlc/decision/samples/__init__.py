"""Rules from labelled rows: fitting, guarantees and evaluation.

The way in is `fitting`, over a `sample.Sample`; `class_sample` is that of a `DecisionProblem`.

- Rules on the truth: `plain` searches them. They come from `thresholds` (and `rounding`) for two
  classes, from `calibration` for more, and from the baseline's `ladder`.
- Confidence bounds: `rates`, their `bounds`, and the `estimands` that they add up to.
- Guarantees: `claims` says what must be proved. `guarantee` tests the sequence that `planning`
  and `single_threshold` make; `order_statistics` (with its `fences`) and `common_threshold` need
  only `counting`. `shortage` explains too few rows.
- Held-out rows: `evaluation`.
"""
