"""Exact repair for hierarchies and other large rule sets, on the labels that a row touches."""
