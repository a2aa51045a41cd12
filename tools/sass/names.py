"""Which persistent kernel a symbol is, in the words of cuda/kernel_table.h."""

import re
from typing import NamedTuple

from .binaries import InputError

type Enumerators = dict[str, list[str]]

_ENUMS = ("Form", "Pass", "Family", "Link")  # In the order of the template's parameters.
_TYPES = {"float": "float32", "double": "float64", "Half": "float16", "BFloat16": "bfloat16"}
_PERSISTENT = re.compile(
    r"run_persistent<(\w+), " + "".join(rf"\({enum}\)(\d+), " for enum in _ENUMS) + r"(\d+), (\d+)>"
)


class Kernel(NamedTuple):
    architecture: int
    type: str
    form: str
    family: str
    link: str
    width: int
    blocks: int
    pass_: str

    def __str__(self) -> str:
        return (
            f"sm_{self.architecture} {self.type} {self.form} {self.family} {self.link} "
            f"{self.width} x{self.blocks} {self.pass_}"
        )


def read_enumerators(header: str) -> Enumerators:
    code = re.sub(r"//.*", "", header)
    found = dict(re.findall(r"enum class (\w+)[^{;]*\{([^}]*)\}", code))
    for enum in _ENUMS:
        if enum not in found or "=" in found[enum]:
            raise InputError(f"kernel_table.h has no `enum class {enum}` that counts from zero")
    return {enum: re.findall(r"\w+", found[enum]) for enum in _ENUMS}


def short_name(signature: str) -> str:
    """Without the result, the namespaces and the parameters."""
    name = re.sub(r"^void |\w+::|\(anonymous namespace\)::", "", signature)
    return name[: name.index(">(") + 1] if ">(" in name else name.partition("(")[0]


def identify(signature: str, architecture: int, enumerators: Enumerators) -> Kernel | None:
    """None for a kernel that is not persistent."""
    name = short_name(signature)
    if not name.startswith("run_persistent<"):
        return None
    found = _PERSISTENT.fullmatch(name)
    if not found or found[1] not in _TYPES:
        raise InputError(f"{name} has other template parameters than this tool knows")
    element, *values, width, blocks = found.groups()
    try:
        form, pass_, family, link = (
            enumerators[enum][int(value)] for enum, value in zip(_ENUMS, values, strict=True)
        )
    except IndexError:
        raise InputError(f"{name} was built from another kernel_table.h") from None
    return Kernel(architecture, _TYPES[element], form, family, link, int(width), int(blocks), pass_)
