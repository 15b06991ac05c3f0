"""Reasons in English. Each sentence is made from its `Why` alone, so a shop can word its own from the same data."""

from collections.abc import Callable

from tiderec.schema.lists import Why
from tiderec.wording import duration, people, shortened

Sentence = Callable[[Why, str], str]
"""It is given the name of the other item or category, if the reason has one."""


def _wait(why: Why) -> str:
    return duration(why.days or 0)


def _every(why: Why) -> str:
    return f"you buy this about every {_wait(why).removeprefix('1 ')}"


def _subject(why: Why) -> str:
    """Returns the opening words of a reason that is about the entry's category, and not the item itself."""
    return f"{shortened(why.category)} is " if why.category else ""


def _it(why: Why) -> str:
    return shortened(why.category) if why.category else "it"


def _after(why: Why, other: str) -> str:
    return f"{_wait(why)} after {other}" if other else f"again after {_wait(why)}"


def _people(why: Why) -> str:
    return "at least " * why.at_least + people(why.count or 0)


def _rated(why: Why) -> str:
    if why.rating is not None:
        return f"rated {why.rating:g} on average by {_people(why)}"
    return f"rated by {_people(why)}" if why.count else "not rated yet"


SENTENCES: dict[str, Sentence] = {
    # The shopper's own purchases
    "due": lambda why, _: f"due: {_every(why)}",
    "rhythm": lambda why, _: _every(why),
    "bought_often": lambda why, _: f"bought on {why.count} of your last {why.of} visits",
    "just_bought": lambda why, _: "you have just bought this",
    "bought_once": lambda why, _: f"you bought this {_wait(why)} ago",
    "last_bought": lambda why, _: f"you last bought this {_wait(why)} ago",
    "bought_long_ago": lambda why, _: "you have bought this before",
    "bought_before": lambda why, _: f"you have bought {_it(why)} before",
    "bought_repeatedly": lambda why, _: f"you have bought {_it(why)} more than once",
    "your_interval": lambda why, other: f"you tend to buy {_it(why)} {_after(why, other)}",
    "your_category": lambda why, _: f"you buy from {_it(why)}",
    "like_bought": lambda why, other: f"{_subject(why)}similar to {other}, which you bought",
    "in_cart": lambda why, _: "you left this in your cart",
    "viewed": lambda why, _: "you looked at this",
    # What other shoppers do
    "bought_after": lambda why, other: f"{_subject(why)}usually bought {_after(why, other)}",
    "bought_with": lambda why, other: f"often bought with {other}",
    "goes_with_kind": lambda why, other: f"the kind of thing that is bought with {other}",
    "viewed_with": lambda why, other: f"often viewed with {other}",
    "also_bought": lambda why, other: f"bought by people who buy {other}",
    "also_viewed": lambda why, other: f"viewed by people who view {other}",
    "taste": lambda why, _: "liked by shoppers with your taste",
    "popular": lambda why, _: "popular",
    "often_viewed": lambda why, _: "often viewed",
    "selling_faster": lambda why, _: "selling faster than usual",
    "viewed_more": lambda why, _: "viewed more than usual",
    # The item itself
    "like": lambda why, other: f"like {other}",
    "same_category": lambda why, _: "same category",
    "cheaper": lambda why, _: f"{why.percent}% below its usual price",
    "new": lambda why, _: f"added {_wait(why)} ago" if why.days else "just added",
    "unsold": lambda why, _: "not sold yet",
    "unknown": lambda why, _: "not seen before",
    "other": lambda why, _: "worth a look",
    # Accounts
    "follows_you": lambda why, _: "follows you",
    "followed_by_followees": lambda why, _: f"followed by {_people(why)} you follow",
    "followed_by_followers": lambda why, _: f"followed by {'at least ' * why.at_least}{why.count:,} of your followers",
    "followed_by_peers": lambda why, _: "followed by people who follow the same accounts as you",
    "follows_followees": lambda why, _: f"follows {_people(why)} you follow",
    "followed": lambda why, _: f"followed by {_people(why)}" if why.count else "no followers yet",
    "like_followees": lambda why, _: "like accounts that you follow",
    "in_your_community": lambda why, _: "in a community that you follow",
    "popular_in_communities": lambda why, _: "popular in your communities",
    # Ratings and visits
    "rated": lambda why, _: _rated(why),
    "rated_suits_taste": lambda why, _: f"suits your taste; {_rated(why)}",
    "rated_suits_trusted": lambda why, _: f"suits the people you trust; {_rated(why)}",
    "rated_alike": lambda why, _: "rated by the same people",
    "visited": lambda why, _: f"visited by {_people(why)}",
    "visited_suits_taste": lambda why, _: f"suits your taste; visited by {_people(why)}",
    "visited_suits_searches": lambda why, _: f"suits your searches; visited by {_people(why)}",
    "visited_alike": lambda why, _: "visited by the same people",
}


def say(why: Why, title: str | None = None) -> str:
    """Returns a reason as a sentence. `title` is that of the item that the reason names, if it has one."""
    return SENTENCES[why.code](why, shortened(title or why.item or why.other_category or ""))
