"""Compiler options and the persistent compilation cache."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
from jax._src import compilation_cache

# XLA's default CPU schedule maximizes concurrency, which doubles the temporary memory. That memory
# is allocated again in each call, so the default is also slower.
_CPU_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
_MAX_CACHE_BYTES = 2 << 30


def get_compiler_options(platform: str) -> dict[str, Any] | None:
    """Returns the `compiler_options` for a top-level jitted function."""
    return _CPU_OPTIONS if platform == "cpu" else None


def jit_with_options(function: Callable[..., Any], **jit_arguments: Any) -> Callable[..., Any]:
    """`jax.jit` with `get_compiler_options`. Only the first call initializes the backend."""

    @functools.cache
    def get_jitted() -> Callable[..., Any]:
        options = get_compiler_options(jax.default_backend())
        return jax.jit(function, compiler_options=options, **jit_arguments)

    return lambda *arguments: get_jitted()(*arguments)


def run_unoptimized[T](function: Callable[..., T], *arguments: Any) -> T:
    """Jits and calls an initializer, for which optimization takes longer than execution."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(*arguments)


def release_memory() -> None:
    """Returns freed heap memory to the system: over 500 MB after compiling a train step."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def enable_compilation_cache() -> None:
    """Caches executables in the user's cache directory, unless JAX has a cache directory."""
    # Importing these here lets a train step run with only JAX, Flax and Optax installed.
    import platformdirs
    from etils import epath

    if jax.config.values["jax_compilation_cache_dir"] is None:
        directory = platformdirs.user_cache_path("temporal-jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        compilation_cache.reset_cache()
    read_entry = compilation_cache.get_executable_and_time

    # JAX never overwrites an entry, so it would recompile a corrupt one at every start.
    def read_or_delete_entry(cache_key: str, *arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        try:
            return read_entry(cache_key, *arguments, **keywords)
        except Exception:  # Decompression and deserialization raise several types.
            with contextlib.suppress(OSError):
                directory = jax.config.values["jax_compilation_cache_dir"]
                epath.Path(directory, f"{cache_key}-cache").unlink()
            return None, None

    compilation_cache.get_executable_and_time = read_or_delete_entry
