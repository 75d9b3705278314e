"""Keep the README's command under two minutes on two cores. CI still runs every row."""

import pytest


def sampled(rows, one_in=5):
    return [
        pytest.param(row, marks=[pytest.mark.full] if position % one_in else [])
        for position, row in enumerate(rows)
    ]
