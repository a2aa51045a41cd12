"""Values that do not belong, and ways to put them into a valid call."""

import contextlib
import copy
import dataclasses
import datetime
import functools

import numpy as np

from fastrnn import _native
from guards import after_a_guard_page, before_a_guard_page

NATIVE_CLASSES = [kind for kind in vars(_native).values() if isinstance(kind, type)]


class Hostile:
    """Claims to be a number or an array, and fails when it is asked."""

    def fail(self, *arguments, **options):
        raise RuntimeError

    __index__ = __float__ = __bool__ = __len__ = __array__ = __dlpack__ = fail


class LyingList(list):
    def __len__(self):
        return 1000

    def __iter__(self):
        return iter([None])


class DLPackOnly:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def used_capsule(array):
    capsule, source = array.__dlpack__(), DLPackOnly(array)
    source.__dlpack__ = lambda **_: capsule
    np.from_dlpack(source)
    return capsule


def _constants():
    edges = [sign * 2**bits + step for bits in (31, 48, 63) for sign in (1, -1) for step in (-1, 0)]
    plain = [None, True, False, -1, 0, 1, 2, 3, 4096, *edges, 2**61, 2**64, 0.5, 1.0, -0.0, 1e300]
    plain += [np.nan, np.inf, 1j, "", "lstm", "gru", "relu", "tanh\0", "\ud800", b"tanh", (), {}]
    yield from ((ascii(value), value) for value in [*plain, [], [None], [[]], [None] * 8])
    yield from {"hostile": Hostile(), "lying list": LyingList(), "object": object()}.items()
    yield "foreign capsule", datetime.datetime_CAPI
    yield "endless list", (endless := [], endless.append(endless))[0]
    for rank in range(5):
        yield f"ones of rank {rank}", np.ones((1,) * rank, np.float32)
    for number in (-1, 3, 2**31 - 1):
        with contextlib.suppress(ValueError):
            yield f"Isa({number})", _native.Isa(number)
    for kind in NATIVE_CLASSES:
        with contextlib.suppress(TypeError):
            yield f"{kind.__name__}.__new__", kind.__new__(kind)


CONSTANTS = dict(_constants())


def _resized(array):
    for axis, size in enumerate(array.shape):
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        for other in (0, 1, size - 1, size + 1, 2 * size):
            yield f"axis {axis} of {other}", np.resize(array, (*before, max(other, 0), *after))


def _altered(array):
    yield from _resized(array)
    for name in ("f2", "f4", "f8", ">f4", "i4", "i8", "u1", "?", "c8", "O", "U1"):
        yield f"as {name}", array.astype(name)
    for value in (0, -1, 2, 255, 2**31, 2**62, -(2**63)):
        yield f"filled with {value}", np.full(array.shape, value).astype(array.dtype)


def _views(array):
    yield "transposed", array.T
    yield "flipped", np.flip(array)
    yield "with another axis", array[None]
    yield "read only", before_a_guard_page(array)
    yield "subclass", array.view(np.recarray)
    yield "masked", np.ma.masked_array(array, True)
    yield "memoryview", memoryview(array)
    yield "misaligned", np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    yield "only DLPack", DLPackOnly(array)
    yield "used capsule", used_capsule(array)
    yield "rows flipped", after_a_guard_page(array, writable=True)[::-1]
    yield "one row", np.broadcast_to(before_a_guard_page(array[:1]), array.shape)
    yield "one value", np.broadcast_to(before_a_guard_page(array.ravel()[:1]), array.shape)


def variants(value):
    """Junk by name. What is nearly right gets furthest."""
    junk = dict(CONSTANTS)
    if isinstance(value, np.ndarray):
        near = {
            name: array if array.dtype.hasobject else before_a_guard_page(array, writable=True)
            for name, array in _altered(value)
        }
        near |= _views(value)
        for name, array in {"same": value, **near}.items():
            junk[name] = array
            with contextlib.suppress(AttributeError, BufferError):
                junk[f"{name}, in a capsule"] = array.__dlpack__()
    elif isinstance(value, list | tuple):
        junk |= {"shorter": value[:-1], "longer": value + value[-1:], "backwards": value[::-1]}
        junk |= {"as list": list(value), "as tuple": tuple(value)}
    return junk


def _children(tree):
    if dataclasses.is_dataclass(tree):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    if isinstance(tree, list | tuple):
        return dict(enumerate(tree))
    return tree if isinstance(tree, dict) else {}


def places(tree, path=()):
    """The path and value of every argument, and of everything nested in one."""
    for key, child in _children(tree).items():
        if not str(key).startswith("_"):
            yield (*path, key), child
            yield from places(child, (*path, key))


def replaced(tree, path, value):
    if not path:
        return value
    key, changed = path[0], list(tree) if isinstance(tree, tuple) else copy.copy(tree)
    put = functools.partial(setattr, changed) if dataclasses.is_dataclass(tree) else None
    (put or changed.__setitem__)(key, replaced(_children(tree)[key], path[1:], value))
    return tuple(changed) if isinstance(tree, tuple) else changed


def spoil(tree, seed, draws):
    """Every kind of junk in every place, and then `draws` pairs of them."""
    junk = {path: list(variants(value).items()) for path, value in places(tree)}
    for path, choices in junk.items():
        for name, value in choices:
            yield f"{list(path)} = {name}", replaced(tree, path, value)

    rng, paths = np.random.default_rng(seed), list(junk)
    for _ in range(draws):
        pair = sorted((paths[i] for i in rng.choice(len(paths), 2)), key=len, reverse=True)
        labels, spoiled = [], tree
        for path in pair:
            name, value = junk[path][rng.integers(len(junk[path]))]
            labels.append(f"{list(path)} = {name}")
            spoiled = replaced(spoiled, path, value)
        yield " and ".join(labels), spoiled
