"""Sees the attention calls of every thread, and lets each run as it would have.

They are met in torch's dispatcher. A function mode would see one thread alone, and would turn off
nn.MultiheadAttention's fast path.
"""

import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

import torch
from torch.nn import functional
from torch.nn.attention import flex_attention as flex
from torch.nn.attention.bias import CausalBias

from attnbench.operators.softmax.capturing import calls, hugging_face
from attnbench.operators.softmax.capturing.recorder import Recorder

Describe = Callable[..., calls.Call]

_DESCRIBED: dict[str, Describe] = {
    "aten::scaled_dot_product_attention": lambda *arguments, **keywords: hugging_face.unfolded(
        _this_thread.heads, *arguments, **keywords
    ),
    "aten::_native_multi_head_attention": calls.of_fast_path,
}
_FORWARD_ATTENTION = re.compile(r"(?!.*(backward|bwd|merge|combine)).*(attention|attn)", re.I)
_ATTENDING_LAYER = re.compile(r"transformers.*(Attention|DeltaNet|Mixer|Indexer)")
# Every call passes this key, unless it is made of other operators and has been taken apart by then.
_KEYS = ("BackendSelect",)
_KEYS_IF_COMPOSITE = (
    *(f"Autograd{each}" for each in ("CPU", "CUDA", "MPS", "XPU", "NestedTensor")),
    "FuncTorchVmapMode",
    *_KEYS,
)
_FLEX_ARGUMENTS = ("query", "key", "value", "score_mod", "block_mask", "scale")


class _Thread(threading.local):
    is_in_a_call = False
    told = 0
    heads = 0  # of the layer of transformers that is attending


_recorders: list[Recorder] = []
_hooks = ExitStack()
_hooking, _flex_turn = threading.Lock(), threading.RLock()
_this_thread: _Thread = _Thread()
_kept_alive: list[object] = []  # another thread may still be inside a hook that is taken away


@contextmanager
def listening(recorder: Recorder) -> Iterator[None]:
    try:
        with _hooking:
            _recorders.append(recorder)
            if len(_recorders) == 1:
                _hook_operators()
                _hook_functions()
                _hook_transformers()
        yield
    finally:
        with _hooking:
            _recorders.remove(recorder)
            if not _recorders:
                _hooks.close()


@contextmanager
def _seeing(describe: Describe, /, *arguments: Any, **keywords: Any) -> Iterator[None]:
    """Records the call that the block makes, if it succeeds, and none of those within it."""
    if _this_thread.is_in_a_call:
        yield
        return
    _this_thread.is_in_a_call = True
    try:
        yield
        if any(recorder.wants_more for recorder in _recorders):
            with _unseen_by_the_model():
                try:
                    _tell(describe(*arguments, **keywords))
                except NotImplementedError as reason:
                    _tell(str(reason))
                except Exception as error:  # which must not reach the model
                    first_line = str(error).partition("\n")[0]
                    _tell(f"{type(error).__name__} while recording ({first_line})")
    finally:
        _this_thread.is_in_a_call = False


@contextmanager
def _counting(reason: str, /, *arguments: Any, **keywords: Any) -> Iterator[None]:
    """Leaves out the call that the block makes, unless it comes down to another that is seen."""
    before = _this_thread.told
    yield
    if _this_thread.told == before and not _this_thread.is_in_a_call:
        _tell(reason)


def _tell(call: calls.Call | str) -> None:
    _this_thread.told += 1
    for recorder in list(_recorders):
        recorder.add(call)


@contextmanager
def _unseen_by_the_model() -> Iterator[None]:
    """By its autograd and its modes, such as a default device or a counter of FLOPs."""
    with (
        torch._C.DisableTorchFunction(),
        torch.utils._python_dispatch._disable_current_modes(),
        torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack(),
        torch.no_grad(),
    ):
        yield


def _hook_operators() -> None:
    """Those that cannot be replayed are counted, a library's too if it registers its own."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for name in filter(_FORWARD_ATTENTION.match, torch._C._dispatch_get_all_op_names()):
        namespace, _, short_name = name.partition("::")
        packet, _, overload = short_name.partition(".")
        operator = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
        around = (
            partial(_seeing, _DESCRIBED[name])
            if name in _DESCRIBED
            else partial(_counting, f"{name} was called directly")
        )
        library = torch.library.Library(namespace, "IMPL")
        _hooks.callback(library._destroy)
        for key in _KEYS_IF_COMPOSITE if has_kernel(name, "CompositeImplicitAutograd") else _KEYS:
            if name in _DESCRIBED or not has_kernel(name, key):
                hook = partial(_dispatch, around, _next_kernel(operator, key))
                with warnings.catch_warnings(action="ignore"):  # that it overrides one
                    library.impl(operator, hook, key, with_keyset=True)
                _kept_alive.append((hook, torch.library.get_kernel(operator, key)))


def _next_kernel(operator: Any, key: str) -> Callable[..., Any]:
    if key != "BackendSelect":
        return torch.library.get_kernel(operator, key).call_boxed
    later = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    return lambda keys, *arguments, **keywords: operator.redispatch(
        keys & later, *arguments, **keywords
    )


def _dispatch(
    around: Callable[..., Any],
    kernel: Callable[..., Any],
    keys: Any,
    /,
    *arguments: Any,
    **keywords: Any,
) -> Any:
    with around(*arguments, **keywords), torch._C.DisableTorchFunction():
        return kernel(keys, *arguments, **keywords)


def _hook_functions() -> None:
    """Those that may attend without any of these operators."""
    with_bias, multi_head = CausalBias._dispatch, functional.multi_head_attention_forward
    compiling = flex.setup_compilation_env  # type: ignore[attr-defined]

    def attend_with_bias(*arguments: Any, **keywords: Any) -> Any:
        with _seeing(calls.of_sdpa, *arguments, **keywords):
            return with_bias(*arguments, **keywords)

    @wraps(multi_head)
    def attend_multi_head(*arguments: Any, **keywords: Any) -> Any:
        with _counting("nn.MultiheadAttention was not given need_weights=False"):
            return multi_head(*arguments, **keywords)

    def around_flex() -> AbstractContextManager[Any]:
        given = sys._getframe(1).f_locals  # users hold flex_attention by name, so it is not wrapped
        return _flex_call(compiling, [given[name] for name in _FLEX_ARGUMENTS])

    shown = {*flex._WARNINGS_SHOWN, "flex_attention_performance"}  # it is we who do not compile
    for hook in (
        patch.object(CausalBias, "_dispatch", staticmethod(attend_with_bias)),
        patch.object(functional, "multi_head_attention_forward", attend_multi_head),
        patch.object(flex, "setup_compilation_env", around_flex),
        patch.object(flex, "_WARNINGS_SHOWN", shown),
        torch.compiler.set_stance("force_eager"),
    ):
        _hooks.enter_context(hook)


def _hook_transformers() -> None:
    """Its models ask a registry for their attention function. A layer that does not is counted."""
    registry = getattr(sys.modules.get("transformers.modeling_utils"), "AttentionInterface", None)
    if not (find := getattr(registry, "get_interface", None)):
        return

    def find_watched(self: Any, name: str, default: Callable[..., Any]) -> Callable[..., Any]:
        attend = find(self, name, default)

        def eager(*arguments: Any, **keywords: Any) -> Any:
            returned: list[Any] = []
            with _seeing(partial(hugging_face.of_eager, returned), *arguments, **keywords):
                returned.append(attend(*arguments, **keywords))
            return returned[0]

        def other(module: Any, query: Any, *arguments: Any, **keywords: Any) -> Any:
            _this_thread.heads = query.shape[1]
            try:
                with _counting(f"the model attends with {name}; load it with sdpa or eager"):
                    return attend(module, query, *arguments, **keywords)
            finally:
                _this_thread.heads = 0

        return eager if attend is default else other

    call = torch.nn.Module.__call__

    def call_watched(module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        kind = type(module)
        attends = _ATTENDING_LAYER.fullmatch(f"{kind.__module__}.{kind.__name__}")
        with _counting(f"{kind.__name__} does not use SDPA") if attends else nullcontext():
            return call(module, *arguments, **keywords)

    _hooks.enter_context(patch.object(registry, "get_interface", find_watched))
    _hooks.enter_context(patch.object(torch.nn.Module, "__call__", call_watched))


@contextmanager
def _flex_call(compiling: Callable[[], Any], arguments: list[Any]) -> Iterator[Any]:
    """Even uncompiled, it must be traced, or the tensors in its functions get no gradients."""
    with (
        _seeing(calls.of_flex, *arguments),
        _flex_turn,
        torch.compiler.set_stance("default"),
        torch._dynamo.config.patch(recompile_limit=sys.maxsize),  # past it, this would raise
        compiling() as backend,
    ):
        yield backend
