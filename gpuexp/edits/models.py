"""Edits to models, to the lines that call them, and to optimizers."""

import re
from collections.abc import Iterator

import libcst as cst

from gpuexp.edits import rewrites
from gpuexp.edits.evidence import Evidence
from gpuexp.edits.origins import BACKWARD, assigned_names, made_at, may_feed_a_backward, unshared_caller
from gpuexp.edits.remedy import LEAST_SHARE, calls_seen, lightning_trainers, remedy, training_arguments
from gpuexp.edits.rewrites import argument, calls, given_keywords, with_keywords
from gpuexp.edits.source import Change, File, Project
from gpuexp.model.trial import ModelCall

_ONLY_SO_FAR = "Nothing used those gradients while the program was watched. Check that nothing does later on."


def _calls_of(project: Project, seen: list[ModelCall]) -> dict[rewrites.Call, ModelCall]:
    return {
        (file, call): each
        for each in seen
        for file, call in project.all(cst.Call)
        if rewrites.is_at(file, call, each.where) and file.code(call.func) in each.names.get(each.where, ())
    }


def _once_made(project: Project, model: ModelCall, method: str) -> Iterator[Change]:
    """Calls a method of the model, as soon as the program has it."""
    if found := made_at(project, model):
        file, statement, name = found
        if "torch." in method:
            yield from rewrites.torch_imported(file)
        optional = rf"\b{re.escape(name)} (is (not )?None|= .*\b(None if|else None)\b)"
        guard = f"if {name} is not None:\n    " * bool(re.search(optional, file.module.code))
        yield rewrites.after(file, statement, f"{guard}{name}.{method}")


def _may_train_more_later(project: Project) -> bool:
    return bool(calls(project, r".*\.add_param_group")) or len(calls(project, r"torch\.optim\.[A-Z]\w*")) > 1


def _lists_parameters(project: Project, model: ModelCall, path: str) -> bool:
    """Whether the source asks for those of this part, or of one around it. Under other flags an optimizer may get them."""
    parts = path.split(".") if path else []
    names = {name.removeprefix("self.") for own in model.names.values() for name in own}
    owners = {".".join([name, *parts[:depth]]) for name in names for depth in range(len(parts) + 1)}
    pattern = rf"(.*\.)?({'|'.join(map(re.escape, owners))})\.(named_)?parameters"
    return bool(calls(project, pattern))


@remedy("record no unused gradients", price=_ONLY_SO_FAR)
def no_gradients(project: Project, seen: Evidence) -> Iterator[Change]:
    """A loss may only be added after a warm-up, so a model in training is left alone unless the program has been seen whole."""
    unused = [
        each
        for each in seen.calls
        if each.has_gradients and each.parameters and not each.is_differentiated
        if seen.has_ended
        or not each.is_training
        or not (seen.trains and (each.untrained != [""] or _may_train_more_later(project)))
    ]
    # A helper may have another caller, which needs its gradients later on or under other flags.
    has_backward = calls(project, BACKWARD)
    for (file, call), model in _calls_of(project, unused).items():
        place = unshared_caller(project, model) if has_backward else (file, file.statement(call))
        if seen.trains:
            may_be_trained = model.untrained == [""] and _lists_parameters(project, model, "")
        else:
            may_be_trained = bool(place and may_feed_a_backward(*place))
        if place and not may_be_trained:
            yield from rewrites.inside(*place, "torch.no_grad()")


@remedy("freeze untrained modules", price=_ONLY_SO_FAR)
def frozen_modules(project: Project, seen: Evidence) -> Iterator[Change]:
    for model in seen.calls if not _may_train_more_later(project) else ():
        paths = (each for each in model.untrained if not _lists_parameters(project, model, each))
        for path in paths if model.is_differentiated else ():
            inner = f'get_submodule("{path}").' if re.search(r"(^|\.)\d", path) else f"{path}." * bool(path)
            yield from _once_made(project, model, f"{inner}requires_grad_(False)")


@remedy("use the fused optimizer")
def fused_optimizer(project: Project, seen: Evidence) -> Iterator[Change]:
    if seen.parts.get("optimizer", 0) > LEAST_SHARE and not seen.rows("_fused_(adam|sgd)"):
        own = calls_seen(project, seen, r"torch\.optim\.(Adam|AdamW|SGD)")
        yield from with_keywords(own, fused=True)
        yield from given_keywords(own, foreach=None)
        usual = [
            each
            for each in training_arguments(project)
            if (argument(each, "optim") or "'adamw_torch'")[1:-1] == "adamw_torch"
        ]
        yield from with_keywords(usual, optim='"adamw_torch_fused"')


@remedy("set gradients to None")
def gradients_to_none(project: Project, seen: Evidence) -> Iterator[Change]:
    yield from given_keywords(calls(project, r".*\.zero_grad"), set_to_none=True)


@remedy("use sparse embeddings")
def sparse_embeddings(project: Project, seen: Evidence) -> Iterator[Change]:
    if "dense_gradient" in seen.causes:
        yield from with_keywords(calls_seen(project, seen, r"torch\.nn\.Embedding(Bag)?"), sparse=True)


def _drops_weights(file: File, call: cst.Call) -> bool:
    """Whether it is `attention(...)[0]` or `x, _ = attention(...)`."""
    parent = next(file.parents(call))
    if isinstance(parent, cst.Subscript):
        return file.code(parent.slice[0]) == "0"
    return isinstance(parent, cst.Assign) and assigned_names(file, parent)[2:] == ["_"]


@remedy("use fused attention")
def fused_attention(project: Project, seen: Evidence) -> Iterator[Change]:
    if "unfused_attention" in seen.causes or seen.rows("softmax"):
        eager = [
            each
            for each in project.all(cst.Call)
            if (argument(each, "attn_implementation") or "")[1:-1] == "eager"
        ]
        yield from with_keywords(eager, attn_implementation='"sdpa"')
        yield from rewrites.first_arguments(
            calls(project, r"torch\.backends\.cuda\.enable_(flash|mem_efficient)_sdp"), True
        )
        layers = {
            file.code(node.targets[0].target)
            for file, node in project.all(cst.Assign)
            if file.name_of(node.value) == "torch.nn.MultiheadAttention"
        }
        found = [(file, call) for file, call in project.all(cst.Call) if file.code(call.func) in layers]
        yield from with_keywords([each for each in found if _drops_weights(*each)], need_weights=False)


@remedy("cache keys and values")
def generation_cache(project: Project, seen: Evidence) -> Iterator[Change]:
    if not seen.trains:
        yield from given_keywords(list(project.all(cst.Call)), use_cache=True)
        yield from rewrites.assigned(project, r".*config\.use_cache", True)


@remedy("turn checkpointing off", price="A larger batch than the trial met may no longer fit in memory.")
def checkpointing_off(project: Project, seen: Evidence) -> Iterator[Change]:
    if seen.trains:
        yield from given_keywords(training_arguments(project), gradient_checkpointing=False)
        for found in calls(project, r".*\.(gradient_checkpointing_enable|set_grad_checkpointing)"):
            yield from rewrites.removed(*found)


@remedy("use channels last")
def channels_last(project: Project, seen: Evidence) -> Iterator[Change]:
    """A convolution takes the layout of its weights, so the inputs need no edit."""
    if seen.share("conv") > LEAST_SHARE and not any(
        b"channels_last" in each.content for each in project.files
    ):
        for model in (each for each in seen.calls if each.has_image_weights):
            yield from _once_made(project, model, "to(memory_format=torch.channels_last)")


@remedy("compile the model", "compile")
def compiled(project: Project, seen: Evidence) -> Iterator[Change]:
    """In place, so that the names in its checkpoints stay as they are."""
    if not calls(project, r"torch\.compile") and (seen.capability or (7, 0)) >= (7, 0):
        for model in (each for each in seen.calls if each.parameters):
            yield from _once_made(project, model, "compile()")


def _autocast(project: Project, seen: Evidence, dtype: str, lightning: str, keyword: str) -> Iterator[Change]:
    models = [each for each in seen.calls if each.parameters and each.is_float32]
    if not models or seen.share("mm|linear|conv|attention") < LEAST_SHARE:
        return
    yield from with_keywords(trainers := lightning_trainers(project), precision=f'"{lightning}"')
    arguments = training_arguments(project)
    yield from with_keywords([each for each in arguments if not argument(each, "fp16")], **{keyword: True})
    # A loop of the user's own would need a gradient scaler for float16.
    if not (trainers or arguments or (dtype == "float16" and seen.trains)):
        for (file, call), model in _calls_of(project, models).items():
            yield from rewrites.inside(
                file, file.statement(call), f'torch.autocast("cuda", dtype=torch.{dtype})'
            )
            if model.returns_floats:
                yield Change(file, call, lambda node: cst.Call(cst.Attribute(node, cst.Name("float"))))


@remedy("run in bfloat16", "precision", choice="precision")
def bfloat16(project: Project, seen: Evidence) -> Iterator[Change]:
    if seen.has_tf32_and_bfloat16:
        yield from _autocast(project, seen, "bfloat16", "bf16-mixed", "bf16")


@remedy("run in float16", "precision", choice="precision")
def float16(project: Project, seen: Evidence) -> Iterator[Change]:
    if seen.capability and seen.capability >= (7, 0) and not seen.has_tf32_and_bfloat16:
        yield from _autocast(project, seen, "float16", "16-mixed", "fp16")
