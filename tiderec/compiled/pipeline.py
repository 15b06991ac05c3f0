"""Numba's compiler, less the steps that kernels do not need.

Functions that only kernels call are left as plain LLVM code, for the kernel to optimise once. Numba would optimise
each and make machine code of it, and do so again for every caller above it.

This file builds on Numba's private interfaces, so it is imported only for the versions that it is tested on.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import types
from numba.core import cgutils, codegen, compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from tiderec.compiled.cache import KernelCache
from tiderec.compiled.calls import call_code
from tiderec.compiled.inference import InferTypes
from tiderec.compiled.lowering import ReplaceExtremes, ShortLowering

_LINKED_AT_ONCE = 8
_HUGE_FRAME_WORDS = 1 << 16
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.GenericRewrites,
    ReplaceExtremes,
    untyped_passes.ReconstructSSA,
    InferTypes,
    typed_passes.PreLowerStripPhis,
    ShortLowering,
    typed_passes.NoPythonBackend,
)


def make_kernel(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return numba.njit(pipeline_class=_KernelCompiler, **options)(function)


def register_fragment(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Lets kernels call a function, of which each gets a copy."""
    dispatcher = cache(
        lambda: numba.njit(pipeline_class=_FragmentCompiler, no_cpython_wrapper=True, **options)(function)
    )
    _register_typing(function, dispatcher)

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compiled = dispatcher().overloads[signature.args]
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, compiled.signature, args)


def register_shared(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Lets kernels call a function whose machine code is made and cached once for them all."""
    dispatcher = make_kernel(function, options | {"no_cpython_wrapper": True})
    dispatcher._cache = KernelCache(function, options)
    _register_typing(function, lambda: dispatcher)

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        symbol = dispatcher._cache.share(signature.args, dispatcher.overloads[signature.args])
        kind = context.call_conv.get_function_type(signature.return_type, signature.args)
        declared = cgutils.get_or_insert_function(builder.module, kind, symbol)
        return call_code(context, builder, declared, signature, args)


def _register_typing(function: Callable[..., Any], dispatcher: Callable[[], Any]) -> None:
    """`register_jitable` would compile a function again for each caller and width of integer."""

    class Typing(AbstractTemplate):
        key = function

        def generic(self, args: Any, _keywords: Any) -> Any:
            args = tuple(types.int64 if isinstance(one, types.Integer) and one.signed else one for one in args)
            dispatcher().compile(args)
            return dispatcher().overloads[args].signature

    infer_global(function, types.Function(Typing))


class _Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("kernel")
        for one in _PASSES:
            manager.add_pass(one)
        manager.finalize()
        return [manager]


class _FragmentCompiler(_Compiler):
    def __init__(self, typing: Any, target: Any, _library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _Fragment(_WithoutAddresses(target.codegen()), "fragment"), *rest)


class _KernelCompiler(_Compiler):
    def __init__(self, typing: Any, target: Any, _library: Any, *rest: Any) -> None:
        library = _Kernel(target.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest)

    def compile_extra(self, function: Any) -> Any:
        return super().compile_extra(function)

    # CPython maps and unmaps memory whenever calls cross the end of a block of frames, which took a ninth of the time.
    # A huge frame makes it map one block that has room for all the calls below.
    compile_extra.__code__ = compile_extra.__code__.replace(co_stacksize=_HUGE_FRAME_WORDS)


class _Kernel(codegen.JITCodeLibrary):
    """Numba optimises in three rounds, two of them to prune reference counts."""

    def finalize(self) -> None:
        if fragments := [library for library in self._linking_libraries if isinstance(library, _Fragment)]:
            self._final_module.link_in(_with_callees(fragments))
        self._linking_libraries: list[Any] = [one for one in self._linking_libraries if not isinstance(one, _Fragment)]
        super().finalize()

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = True
        options.loop_interleaving = options.loop_unrolling = False  # most loops are short
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _WithoutAddresses:
    """A code generator, for code that never gets an address."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)

    def set_env(self, name: str, environment: Any) -> None:
        pass


class _Fragment(_Kernel):
    def finalize(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        return _with_callees([self])

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


def _with_callees(fragments: list[_Fragment]) -> Any:
    """Returns one module with a copy of these functions and of all that they call, each once.

    Each link goes through the whole of its target, so small modules are joined first, and then those.
    """
    reached = list(dict.fromkeys(fragments))
    for library in reached:
        callees = library._linking_libraries if isinstance(library, _Fragment) else ()
        reached += [callee for callee in dict.fromkeys(callees) if callee not in reached]
    modules = [library._final_module.clone() for library in reached if isinstance(library, _Fragment)]
    while len(modules) > 1:
        modules = [_joined(modules[at : at + _LINKED_AT_ONCE]) for at in range(0, len(modules), _LINKED_AT_ONCE)]
    for library in reached:
        if not isinstance(library, _Fragment):  # its functions are linked only if something already calls them
            modules[0].link_in(library._get_module_for_linking(), preserve=True)
    for function in modules[0].functions:
        if not function.is_declaration and function.linkage == llvm.Linkage.external:
            function.linkage = llvm.Linkage.linkonce_odr
    return modules[0]


def _joined(modules: list[Any]) -> Any:
    for module in modules[1:]:
        modules[0].link_in(module)
    return modules[0]
