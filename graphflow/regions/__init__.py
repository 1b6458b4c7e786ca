"""Batched algebra on strided boxes and intervals, so that no analysis visits a tensor's elements."""
