"""Ops that upload NumPy arrays and image files to the GPU, as data loaders do it."""

import tempfile
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from gpuexp.model.errors import Unsupported
from gpuexp.ops.copies import assert_arrived, declare_transfer
from gpuexp.worker.subject.context import Context


def from_numpy(ctx: Context) -> Callable[[], torch.Tensor]:
    channels, source = ctx.args.channels, getattr(torch, ctx.args.source)
    if channels < 1:
        raise Unsupported("args.channels must be 1 or more")
    whole = ctx.filled((channels, *ctx.shape), on_host=True, stream=0, dtype=source)
    if ctx.layout == "strided" and channels > 1:
        interleaved = ctx.empty((*ctx.shape, channels), on_host=True, dtype=source)
        planes = list(interleaved.copy_(whole.movedim(0, -1)).unbind(-1))
    else:
        planes = [ctx.laid_out(plane) for plane in whole]
    arrays = [plane.numpy() for plane in planes]
    names, device, dtype, non_blocking = ctx.namespace, ctx.device, ctx.dtype, ctx.args.non_blocking
    # Without a GPU the upload would be no copy at all, so it goes into one plain buffer's layout.
    layout = torch.contiguous_format if device.type == "cpu" else torch.preserve_format

    def cast_before() -> torch.Tensor:
        tensor = torch.from_numpy(arrays[names["i"] % channels]).to(dtype)
        return tensor.to(device, non_blocking=non_blocking, copy=True, memory_format=layout)

    def cast_after() -> torch.Tensor:
        tensor = torch.from_numpy(arrays[names["i"] % channels])
        return tensor.to(device, non_blocking=non_blocking, copy=True, memory_format=layout).to(dtype)

    early = ctx.args.cast == "before"
    call = cast_before if early else cast_after
    declare_transfer(ctx, "h2d", planes[0].numel() * (dtype if early else source).itemsize)
    ctx.strides = planes[0].stride()

    def check() -> None:
        plane = planes[ctx.i % channels]
        assert_arrived(call(), plane.to(dtype) if early else plane.to(device).to(dtype))

    ctx.check = check
    return call


def image_pipeline(ctx: Context) -> dict[str, Callable[[], Any]]:
    from PIL import Image

    if len(ctx.shape) != 2:
        raise Unsupported("image_pipeline needs a shape of height x width")
    try:
        numpy_dtype = torch.empty(0, dtype=ctx.dtype).numpy().dtype
    except TypeError:
        raise Unsupported(f"NumPy has no {ctx.dtype}") from None
    pixels = np.random.default_rng(ctx.seed).integers(0, 256, (*ctx.shape, 3), dtype=np.uint8)
    # A file with no name: a worker ends without cleaning up, and may be killed.
    file = tempfile.TemporaryFile()  # noqa: SIM115
    Image.fromarray(pixels).save(file, "PNG")
    step, device = SimpleNamespace(), ctx.device

    def read() -> None:
        file.seek(0)
        step.decoded = np.asarray(Image.open(file))

    def swap() -> None:
        step.swapped = np.ascontiguousarray(step.decoded[:, :, ::-1])

    def cast() -> None:
        step.cast = step.swapped.astype(numpy_dtype)

    def tensor() -> None:
        step.tensor = torch.from_numpy(step.cast)

    def upload() -> torch.Tensor:
        return step.tensor.to(device, copy=True)

    ctx.check = lambda: assert_arrived(
        upload(), torch.from_numpy(pixels[:, :, [2, 1, 0]].astype(numpy_dtype))
    )
    return {"read": read, "swap": swap, "cast": cast, "tensor": tensor, "upload": upload}
