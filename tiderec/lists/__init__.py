"""The one path by which every list is made.

A request is first made into a `Plan`, which holds for anyone who asks. With a user's own rules it becomes a row on a
`Desk`. The product ranker's kernel takes many such rows at once, and retrieves, scores, selects and explains. Every
other model hands its scores to the same selection. `Words` then turns rows and reasons into entries.
"""

from tiderec.lists.plans import Answer, Ask, Plan
from tiderec.lists.reader import Aside, Reader, Threads

__all__ = ["Answer", "Aside", "Ask", "Plan", "Reader", "Threads"]
