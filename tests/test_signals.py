"""A signal may stand anywhere in its table."""

import ast
import random
from pathlib import Path

import pytest

import tiderec
from tiderec.models.follows.ranker.signals import SIGNALS as FOLLOW_SIGNALS
from tiderec.models.purchases.due.signals import SIGNALS as DUE_SIGNALS
from tiderec.models.purchases.ranker.signals import SIGNALS as PRODUCT_SIGNALS
from tiderec.models.ranking.names import numbered, places_of
from tiderec.models.ranking.network import CONSTANT, laid_out


def places_misused(source):
    """Returns the lines on which a signal's place is added to or bounds a range, and so stands for its neighbours."""
    tree = ast.parse(source)
    whole_indices = {node.slice for node in ast.walk(tree) if isinstance(node, ast.Subscript)}
    whole_indices |= {part for index in whole_indices if isinstance(index, ast.Tuple) for part in index.elts}
    return [
        node.lineno
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("S", "C") and node not in whole_indices
    ]


@pytest.mark.parametrize("line", ["x[S.a + 1] = 0", "x[S.a : S.b] = 0", "range(S.a, S.b)", "first = C.a - 4"])
def test_counting_on_a_neighbour_is_noticed(line):
    assert places_misused(line) and not places_misused("x[S.a] = rows[0, C.b]")


def test_no_code_counts_on_the_neighbours_of_a_signal():
    sources = {path: path.read_text() for path in Path(tiderec.__file__).parent.rglob("*signals.py")}
    assert len(sources) >= 4
    assert not {path: lines for path, source in sources.items() if (lines := places_misused(source))}


@pytest.mark.parametrize("signals", [PRODUCT_SIGNALS, DUE_SIGNALS, FOLLOW_SIGNALS], ids=["products", "due", "follows"])
def test_a_table_in_any_order_is_laid_out_as_the_network_needs(signals):
    shuffled = laid_out(dict(random.Random(0).sample([*signals.items()], len(signals))))
    for table in (signals, shuffled):
        sparse = [signal.is_sparse for signal in table.values()]
        assert next(iter(table.values())) is CONSTANT and sparse == sorted(sparse)
    names = [*signals]
    assert [[*shuffled][place] for place in places_of(numbered(shuffled), names)] == names
