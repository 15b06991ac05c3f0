"""How the thesis's follow models read the graph."""

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Array, Record
from tiderec.models.base import Arrays
from tiderec.models.groups.config import Corpus
from tiderec.models.groups.documents import Documents
from tiderec.schema.lists import Why
from tiderec.state.graph import Graph, GraphArrays
from tiderec.state.ragged import cells_of

RECENT = 16  # of a user's latest followees, that stand for them when a new follow is learned


def followees(graph: Graph, user: int, most: int) -> Array:
    return graph.following[user]["account"][-most:].copy()


def graph_inputs(graph: Graph) -> Arrays:
    return dict(zip(Documents._fields, graph.edges(), strict=True))


def corpus_of(inputs: Arrays) -> Corpus:
    return Corpus(Documents(inputs["starts"], inputs["words"]))


def popular_reason(graph: Graph, row: int) -> Why:
    return Why("followed", count=len(graph.followers[row]))


@inline
def list_recent(graph: GraphArrays, step: Record, rows: Array) -> int:
    """Lists the user's latest followees and then the step's target. Returns how many come before the target."""
    edges = cells_of(graph.following, step.user)[-RECENT:]
    for at in range(len(edges)):
        rows[at] = edges[at].account
    rows[len(edges)] = step.target
    return len(edges)
