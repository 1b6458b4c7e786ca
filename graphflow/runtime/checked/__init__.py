"""Checked mode. Each vertex runs natively with bounds checks, on copies of its fields.

Bytes that a vertex must not read are *poisoned*: its outputs and scratch, undefined temporaries, and everything outside
a footprint. It runs under three poisons. If the results differ, it read one; an output element that equals the poison
every time was never written. Three are needed because NaN alone says nothing of integers.
"""
