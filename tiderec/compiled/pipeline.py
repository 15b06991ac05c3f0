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
from numba.core import codegen, compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.InlineInlinables,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


def make_kernel(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return numba.njit(pipeline_class=_KernelCompiler, **options)(function)


def register_fragment(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Lets kernels call a function. `register_jitable` would compile it again for each caller and width of integer."""
    dispatcher = cache(
        lambda: numba.njit(pipeline_class=_FragmentCompiler, no_cpython_wrapper=True, **options)(function)
    )

    class Typing(AbstractTemplate):
        key = function

        def generic(self, args: Any, _keywords: Any) -> Any:
            args = tuple(types.int64 if isinstance(one, types.Integer) and one.signed else one for one in args)
            dispatcher().compile(args)
            return dispatcher().overloads[args].signature

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compiled = dispatcher().overloads[signature.args]
        context.add_linking_libs([compiled.library])
        return context.call_internal(builder, compiled.fndesc, compiled.signature, args)

    infer_global(function, types.Function(Typing))


class _KernelCompiler(compiler.CompilerBase):
    def __init__(self, typing: Any, target: Any, _library: Any, *rest: Any) -> None:
        super().__init__(typing, target, self._new_library(target.codegen()), *rest)

    def _new_library(self, generator: Any) -> Any:
        library = _Kernel(generator, "kernel")
        library.enable_object_caching()
        return library

    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("kernel")
        for one in _PASSES:
            manager.add_pass(one)
        manager.finalize()
        return [manager]


class _FragmentCompiler(_KernelCompiler):
    def _new_library(self, generator: Any) -> Any:
        return _Fragment(_WithoutAddresses(generator), "fragment")


class _Kernel(codegen.JITCodeLibrary):
    """Numba optimises in three rounds, two of them to prune reference counts."""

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
    _shared_module: Any

    def finalize(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """Only a kernel asks, so each callee is copied once, and not once for each level above it."""
        if self._shared_module is None:
            reached = [self]
            for library in reached:
                callees = library._linking_libraries if isinstance(library, _Fragment) else ()
                reached += [callee for callee in dict.fromkeys(callees) if callee not in reached]
            module = self._final_module.clone()
            for library in reached[1:]:
                own = library._final_module if isinstance(library, _Fragment) else library._get_module_for_linking()
                module.link_in(own, preserve=True)
            for function in module.functions:
                if not function.is_declaration and function.linkage == llvm.Linkage.external:
                    function.linkage = llvm.Linkage.linkonce_odr
            self._shared_module = module
        return self._shared_module

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0
