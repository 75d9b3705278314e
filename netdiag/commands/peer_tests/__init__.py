"""Tests between nodes: plan the pairs, dial, and confirm what failed."""
