"""A large catalogue is sorted in little memory, and `similar` need not compare all of its items."""

import numpy as np
import pyarrow as pa
import pytest

from tiderec import Recommender
from tiderec.models.purchases import shortlist
from tiderec.schema.settings import Input
from tiderec.stream.logs import Reader

COUNT = 2000
TWINS = 20  # the first items, each of which is described nearly as the one `TWINS` after it is


def descriptions(field):
    """Every word is in dozens of later titles, so the latest items to have it are no twins."""
    draw = np.random.default_rng(0)
    if field == "vector":
        vectors = draw.standard_normal((COUNT, 100)) + 1
        vectors[TWINS : 2 * TWINS] = vectors[:TWINS] + 0.3 * draw.standard_normal((TWINS, 100))
        return vectors.tolist()
    words = draw.integers(0, 200, (COUNT, 8))
    words[TWINS : 2 * TWINS] = (words[:TWINS] + np.eye(8, dtype=int)[0]) % 200
    return [" ".join(f"w{word}" for word in title) for title in words]


@pytest.mark.parametrize("field", ["title", "vector"])
def test_a_shortlist_holds_the_nearest_item_that_a_filter_allows(field, monkeypatch):
    described = enumerate(descriptions(field))
    with Recommender(models={"products": "top-pop"}) as shop:
        shop.learn_many(
            [{"type": "item", "item": at, field: one, "price": at % 100, "time": 1e9} for at, one in described]
        )

        def nearest(**wishes):
            return [[entry.id for entry in shop.similar(at, 1, **wishes)] for at in range(TWINS)]

        dear = nearest(min_price=99)
        monkeypatch.setattr(shortlist, "SIZE", 100)
        assert nearest() == [[str(at + TWINS)] for at in range(TWINS)]
        assert any(dear) and nearest(min_price=99) == dear


def test_items_whose_vectors_outweigh_the_memory_for_sorting_come_in_order_of_time():
    count, width = 100_000, 768
    items = np.random.default_rng(0).permutation(count)
    vectors = pa.FixedSizeListArray.from_arrays(np.repeat(items.astype(np.float32), width), width)
    with Reader(
        [pa.table({"item": items, "time": items + 10**9, "vector": vectors})], Input(type="item", memory_mb=256)
    ) as reader:
        events = next(reader.chunks()).batch.events()
    assert [(int(one.item), one.vector) for one in events] == [(at, [at] * width) for at in range(len(events))]
