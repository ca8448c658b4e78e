"""Rules from labelled rows: calibration, fitting, guarantees and evaluation."""
