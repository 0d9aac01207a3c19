"""Kernels' names, shortened to the part that tells them apart."""

import functools
import re

# What every one of torch's templates has.
_COMMONPLACE = re.compile(
    r"void|const|signed|unsigned|int|long|short|char|bool|true|false|operator|lambda|auto|anonymous|namespace"
    r"|[Aa]rray|tuple|Tensor(Iterator(Base)?|Info)|\w*Metadata|OpaqueType|\w*OffsetCalculator"
    r"|(Load|Store)Without?Cast|(Load|Store)WithCast|gpu_kernel\w*|ReduceOp|func_wrapper_t|Params|Kernel2?"
    r"|[AB]?(Unary|Binary)Functor|Scalar|enable_if\w*|type|Unknown|[a-z]"
)
# The parts of cuBLAS's and cuDNN's kernel names that say nothing. The types, layout, tile and alignment stay.
_PADDING = re.compile(r"xmma_|tilesize|_warp(group)?size[0-9x]+|_execute_\w*|generated_fort_native_")
_DTYPES = {
    "float": "float32",
    "double": "float64",
    "Half": "float16",
    "__half": "float16",
    "BFloat16": "bfloat16",
}
_DTYPES["__nv_bfloat16"] = "bfloat16"
_MOST_WORDS, _MOST_CHARACTERS = 4, 100


@functools.cache
def short_name(name: str) -> str:
    if "<" not in name and "::" not in name:
        own = name if name.startswith("Mem") else name.removeprefix("void ").partition("(")[0]
        return _PADDING.sub("", own)[:_MOST_CHARACTERS]
    # Names that are not a namespace's or a class's in front of another.
    found = (
        each for each in re.findall(r"\b([A-Za-z_]\w*)\b(?!::)", name) if not _COMMONPLACE.fullmatch(each)
    )
    words = list(dict.fromkeys(_DTYPES.get(each, each) for each in found))
    if not words:
        return name[:_MOST_CHARACTERS]
    inside = ", ".join(words[1:_MOST_WORDS])
    return (f"{words[0]}<{inside}>" if inside else words[0])[:_MOST_CHARACTERS]
