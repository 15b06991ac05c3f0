"""Named tuples of arrays that kernels take by reference.

Numba passes a tuple as all the words of all its arrays, some hundreds for a whole shop. That makes every call slow,
and compiling slower still. Here the words are written to memory once, and a pointer is passed.
"""

import hashlib
from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, intrinsic, lower_getattr_generic, models, register_model, typeof_impl, unbox
from numba.np.numpy_support import as_dtype

Tuple = TypeVar("Tuple", bound=type)
_WORD = ir.IntType(64)


def by_reference(fields: Tuple) -> Tuple:
    """For a `NamedTuple` that is built seldom. A kernel may read its attributes, but not unpack, index or build it."""
    described = {"__module__": fields.__module__, "__doc__": fields.__doc__}
    return cast(Tuple, type(fields.__name__, (_Referenced, fields), described))


class _Referenced:
    @cached_property
    def _numba_type_(self: Any) -> "ReferenceType":
        return ReferenceType(type(self).__name__, dict(zip(self._fields, map(numba.typeof, self), strict=True)))

    @cached_property
    def _address(self: Any) -> int:
        self._words = np.array([word for member in self for word in _words(member)], np.int64)
        return self._words.ctypes.data


def _words(value: Any) -> Iterator[int]:
    if isinstance(value, _Referenced):
        yield value._address
    elif isinstance(value, np.ndarray):
        yield from (value.ctypes.data, *value.shape, *value.strides)
    elif isinstance(value, tuple):
        yield from (word for member in value for word in _words(member))
    else:
        yield np.float64(value).view(np.int64).item() if isinstance(value, float | np.floating) else int(value)


def _count_words(kind: Any) -> int:
    if isinstance(kind, types.BaseTuple):
        return sum(map(_count_words, kind))
    return 1 + 2 * kind.ndim if isinstance(kind, types.Array) else 1


def layout_of(kind: Any) -> Any:
    """All that compiled code assumes of a type. Numba's own name for a tuple leaves out its fields."""
    if isinstance(kind, types.BaseTuple):
        owner = getattr(kind, "instance_class", tuple)
        return owner.__module__, owner.__name__, getattr(kind, "fields", ()), [*map(layout_of, kind.types)]
    return str(kind)


class ReferenceType(types.Type):
    def __init__(self, name: str, members: dict[str, Any]) -> None:
        self.members = members
        layout = [(field, layout_of(kind)) for field, kind in members.items()]
        super().__init__(f"{name}_{hashlib.sha256(repr(layout).encode()).hexdigest()[:16]}")


typeof_impl.register(_Referenced)(lambda value, _: value._numba_type_)
register_model(ReferenceType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _WORD.as_pointer()))


@unbox(ReferenceType)
def _unbox(kind: ReferenceType, value: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(value, "_address")
    pointer = c.builder.bitcast(c.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer, is_error=c.pyapi.c_api_error())


@infer_getattr
class _Members(AttributeTemplate):
    key = ReferenceType

    def generic_resolve(self, kind: ReferenceType, name: str) -> Any:
        return kind.members.get(name)


@lower_getattr_generic(ReferenceType)
def _get_member(context: Any, builder: Any, kind: ReferenceType, pointer: Any, name: str) -> Any:
    earlier = list(kind.members.values())[: list(kind.members).index(name)]
    return _load(context, builder, kind.members[name], pointer, sum(map(_count_words, earlier)))


def _load(context: Any, builder: Any, kind: Any, pointer: Any, first: int) -> Any:
    def word(at: int, stored: Any = _WORD) -> Any:
        loaded = builder.load(builder.bitcast(builder.gep(pointer, [_WORD(first + at)]), stored.as_pointer()))
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))  # so no store makes a loop read it again
        return loaded

    if isinstance(kind, types.BaseTuple):
        firsts = np.cumsum([first, *map(_count_words, kind)]).tolist()
        return context.make_tuple(
            builder, kind, [_load(context, builder, one, pointer, firsts[at]) for at, one in enumerate(kind)]
        )
    if isinstance(kind, types.Array):
        data = word(0, context.get_value_type(types.CPointer(kind.dtype)))
        shape = [word(1 + axis) for axis in range(kind.ndim)]
        strides = [word(1 + kind.ndim + axis) for axis in range(kind.ndim - (kind.layout == "C"))]
        return array_value(context, builder, kind, data, shape, strides)
    if isinstance(kind, ReferenceType):
        return word(0, _WORD.as_pointer())
    stored = types.float64 if isinstance(kind, types.Float) else types.int64
    return context.cast(builder, word(0, context.get_value_type(stored)), stored, kind)


def array_value(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any], strides: list[Any]) -> Any:
    """Builds the description of an array that nothing owns. A contiguous one's last stride need not be given."""
    model = context.data_model_manager[kind]
    itemsize = _WORD(as_dtype(kind.dtype).itemsize)
    members: list[Any] = [member(None) for member in model.get_value_type().elements]
    members[model.get_field_position("itemsize")] = itemsize
    members[model.get_field_position("strides")] = ir.Constant.literal_array([itemsize] * kind.ndim)
    array = builder.insert_value(model.get_value_type()(members), data, model.get_field_position("data"))
    array = builder.insert_value(array, reduce(builder.mul, shape), model.get_field_position("nitems"))
    for field, sizes in (("shape", shape), ("strides", strides[: kind.ndim - (kind.layout == "C")])):
        for axis, size in enumerate(sizes):
            array = builder.insert_value(array, size, [model.get_field_position(field), axis])
    return array


def address_of(reference: Any) -> int:
    """Where kernels find a tuple that is `by_reference`. It holds for as long as the tuple is kept."""
    return reference._address


@intrinsic
def reference_at(_: Any, like: Any, address: Any) -> Any:
    """The tuple at an address from `address_of`. Its members must have the same types as those of `like`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], context.get_value_type(like))

    return like(like, types.int64), emit
