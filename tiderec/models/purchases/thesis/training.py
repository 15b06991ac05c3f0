"""Online SGD for MF, UTMF and PIMF (Zhao 2014, Eq. 4.11-4.13): a step for each basket as it closes.

Negatives come in equal parts from the shopper's own record, from everyone's latest purchases and from the whole
catalogue, since a list's mistakes are among the first two. The logistic loss of Eq. 4.12 is taken of

    US + offset - log(the item's chance of being drawn)

which makes up for the uneven draw (noise-contrastive estimation; Gutmann and Hyvarinen 2010).
"""

import math
from typing import NamedTuple

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record, below, copy, f32, fast_log2
from tiderec.compiled.references import by_reference
from tiderec.models.groups.blocks import has_block
from tiderec.models.groups.mixture import MixtureArrays, block_of_choice, main_group, weight_in
from tiderec.models.groups.topics import add_token, infer_memberships
from tiderec.models.purchases.thesis.descent import descend
from tiderec.models.purchases.thesis.factors import count_closing
from tiderec.models.purchases.thesis.features import FeatureArrays, add_label, clear, label_of, list_recent, timing_of
from tiderec.models.purchases.thesis.parameters import Parameters, has_sold, inputs_of, load_shopper
from tiderec.models.purchases.thesis.timing import Shopper, read_record
from tiderec.models.purchases.thesis.utility import slopes, surplus
from tiderec.state.baskets import closing_slots, has_basket_to_teach
from tiderec.state.hits import Hits, record_hit
from tiderec.state.shop import MAX_BASKET_LINES, ShopArrays
from tiderec.state.shoppers import Span, numbers_of, older_lines, open_basket

LATEST = 16_384  # purchases by anyone, that negatives are drawn from
# A basket's negatives are drawn as if it had between these numbers of purchases.
_FEWEST_MATCHED = 4
_MOST_MATCHED = 8


@by_reference
class Sampler(NamedTuple):
    negatives: int  # for each purchase
    studied_lines: int  # with a longer record, a basket's chance of a step is this over its length
    random: Array
    latest: Array  # a ring of labels
    written: Array
    in_latest: Array  # by label: how often the ring holds it
    visible: Array  # the last label that an event has named
    examples: Array  # scratch


@by_reference
class SurplusArrays(NamedTuple):
    parameters: Parameters
    mixture: MixtureArrays
    features: FeatureArrays
    sampler: Sampler
    memberships: Span
    own: Span  # a shopper's alpha and vector
    rate: float
    hits: Hits


@inline
def observe_baskets(shop: ShopArrays, epoch: int, model: SurplusArrays) -> None:
    """Trains on each closing basket, and then counts it into the groups and the intervals."""
    mixture = model.mixture
    features = model.features
    sampler = model.sampler
    for slot in closing_slots(shop):
        if not has_basket_to_teach(shop, slot):
            continue
        earlier, basket = open_basket(shop.shoppers, slot)
        memberships = numbers_of(shop.shoppers, slot, model.memberships)
        recent = features.recent[: list_recent(features, earlier if len(earlier) else basket)]
        infer_memberships(mixture.topics, recent, memberships, 2)
        clear(features)
        chosen = _add_basket(mixture, features, basket[:MAX_BASKET_LINES], memberships)
        if chosen and below(sampler.random, len(earlier)) < sampler.studied_lines:
            matched = min(max(chosen, _FEWEST_MATCHED), _MOST_MATCHED)
            _draw_negatives(features, sampler, earlier, matched * sampler.negatives)
            _train(shop, model, slot)
        for one in features.by_label.rows[1 : chosen + 1]:
            _join_groups(mixture, one.label, memberships)
            add_token(mixture.topics, one.label, memberships)
            _remember(sampler, one.label)
    count_closing(shop, features, model.memberships)


@inline
def _add_basket(mixture: MixtureArrays, features: FeatureArrays, basket: Array, memberships: Array) -> int:
    """Adds a basket's labels to the features, and returns their number.

    A new label joins the shopper's groups at once, and others only after the step.
    """
    for line in basket:
        label = label_of(features, line.item)
        features.by_label.rows[add_label(features.by_label, label)].chosen = label > 0
        if label and not has_block(mixture.blocks, label):
            _join_groups(mixture, label, memberships)
    return features.by_label.size[0]


@inline
def _join_groups(mixture: MixtureArrays, label: int, memberships: Array) -> None:
    main = main_group(mixture, memberships)
    for group in range(len(mixture.grams)):
        if group == main or weight_in(mixture, memberships, group):
            block_of_choice(mixture, label, group, group == main)


@inline
def _draw_negatives(features: FeatureArrays, sampler: Sampler, earlier: Array, count: int) -> None:
    random = sampler.random
    for _ in range(count):
        pool = below(random, 3)
        if pool == 0:
            label = label_of(features, earlier[below(random, len(earlier))].item) if len(earlier) else 0
        elif pool == 1:
            label = sampler.latest[below(random, min(sampler.written[0], LATEST))]
        else:
            label = 1 + below(random, sampler.visible[0])
        features.by_label.rows[add_label(features.by_label, label)].drawn += label > 0


@inline
def _train(shop: ShopArrays, model: SurplusArrays, slot: int) -> None:
    """Takes a step on the labels added."""
    shoppers = shop.shoppers
    mixture = model.mixture
    features = model.features
    sampler = model.sampler
    earlier, basket = open_basket(shoppers, slot)
    memberships = numbers_of(shoppers, slot, model.memberships)
    own = numbers_of(shoppers, slot, model.own)
    shopper = Shopper(older_lines(shoppers, slot), earlier, basket[0].time, memberships, False)
    read_record(shop, features, mixture.topics.chances, shopper)
    load_shopper(model.parameters, mixture, features, earlier, own, memberships)
    examples = sampler.examples[: _list_examples(shop, model, len(earlier))]
    record_hit(model.hits, _is_hit(examples))
    descend(model.parameters, mixture, features, examples, own, model.rate, sampler.written[0])


@inline
def _remember(sampler: Sampler, label: int) -> None:
    """Puts a purchase in the ring from which negatives are drawn."""
    at = sampler.written[0] % LATEST
    sampler.in_latest[sampler.latest[at]] -= sampler.latest[at] > 0
    sampler.in_latest[label] += 1
    sampler.latest[at] = label
    sampler.written[0] += 1


@inline
def _log_chance_of_draw(sampler: Sampler, one: Record, lines: int) -> float:
    """Returns the log of a label's chance of being drawn as a negative, up to a constant."""
    uneven = one.bought / max(lines, 1) + sampler.in_latest[one.label] / max(min(sampler.written[0], LATEST), 1)
    return f32(math.log(2)) * fast_log2(1 + max(uneven, 0.0) * sampler.visible[0])


@inline
def _list_examples(shop: ShopArrays, model: SurplusArrays, lines: int) -> int:
    """Lists the purchases and the negatives that have ever sold, and returns their number."""
    features = model.features
    count = 0
    for one in features.by_label.rows[1 : features.by_label.size[0] + 1]:
        if not ((one.chosen or one.drawn) and has_sold(shop, model.parameters, model.mixture, one.label)):
            continue
        inputs = inputs_of(shop, model.parameters, model.mixture, features, shop.state[0].epoch, one.label)
        example = model.sampler.examples[count]
        example.label = one.label
        example.chosen = one.chosen
        example.drawn = one.drawn
        example.surplus = surplus(inputs)
        example.origin = timing_of(features, shop.items.category, one.label).origin
        example.logit = example.surplus - _log_chance_of_draw(model.sampler, one, lines)
        example.by_preference, example.by_gamma, example.by_mu, example.by_alpha = slopes(inputs)
        copy(example.covariates, model.parameters.covariates)
        count += 1
    return count


@inline
def _is_hit(examples: Array) -> bool:
    """Whether the example with the highest surplus was in the basket."""
    best = -math.inf
    is_hit = False
    for example in examples:
        if example.surplus > best:
            best = example.surplus
            is_hit = example.chosen > 0
    return is_hit
