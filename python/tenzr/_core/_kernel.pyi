from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, final

from .._jit import ShapeDtypeStruct
from ._array import Array

_Path: TypeAlias = str | PathLike[str]
_Stage: TypeAlias = Literal["txpr", "optimized", "tuned", "stablehlo", "compiled", "hlo", "dot", "gpu"]

@final
class Lowered:
    """A function traced for one signature, as `f.lower(*args)` returns it. A notebook shows it as a picture."""
    def as_text(self, stage: _Stage = "stablehlo", *, debug_info: bool = False) -> str:
        """The program's text at a stage: "txpr", "optimized", "tuned", "stablehlo", "compiled", "hlo" or "dot".

        "stablehlo" is the portable form, for other tools. With `debug_info`, each op has its source line.
        """
    def compile(self) -> Kernel:
        """Compiles it, or finds it in the cache. The arrays that it closes over are fixed as they are now."""
    @property
    def flops(self) -> float:
        """The arithmetic operations of one call. A `while` counts as one step, and a branch as its dearest."""
    @property
    def signature(self) -> str:
        """Its name, and the types of its arguments and results."""

@final
class Kernel:
    """A compiled function. It checks the dtype and shape of every argument, and can be saved to a file.

    It may have several signatures, and then picks one by its arguments.
    """
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def add(self, *args: Any, **kwargs: Any) -> None:
        """Compiles one more signature, for these arguments or `ShapeDtypeStruct`s. It needs the source function,
        which only `@tenzr.kernel` keeps.
        """
    def save(self, path: _Path, *, merge: bool = False) -> None:
        """Writes one `.tzk` file, all or nothing. With `merge`, the other signatures that the file has stay in it."""
    def _capture(self, path: _Path, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None: ...
    def replay(self) -> Any:
        """Repeats the call that `tenzr.debug.capture` stored in this kernel's file."""
    def as_text(self, stage: _Stage | None = None, *, debug_info: bool = False) -> str:
        """The program's text at a stage, as for `Lowered.as_text`. By default it is what the device runs: "tuned" on
        the CPU, and "hlo" elsewhere.
        """
    @property
    def name(self) -> str:
        """The name of the function or file that it was made from."""
    @property
    def signature(self) -> str:
        """Its name, and the types of its arguments and results: one line for each variant."""
    @property
    def variants(self) -> list[Kernel]:
        """A kernel for each of its signatures."""
    @property
    def input_types(self) -> list[ShapeDtypeStruct]:
        """The shape and dtype of each array that it takes."""
    @property
    def output_types(self) -> list[ShapeDtypeStruct]:
        """The shape and dtype of each array that it returns."""
    @property
    def flops(self) -> float:
        """The arithmetic operations of one call. A `while` counts as one step, and a branch as its dearest."""
    @property
    def memory(self) -> dict[str, int]:
        """The bytes of its "arguments", "results", "temporaries" and "code" on each device."""
    @property
    def timings(self) -> dict[str, float]:
        """The seconds that each stage took when this process compiled or loaded the executable."""

def compile_module(module: bytes, host: Callable[[bool, int | None, int], Any] | None) -> Kernel: ...
def open_kernel(path: _Path, any: bool) -> Kernel: ...
def join_kernels(kernels: Sequence[Kernel], lower: Callable[..., Lowered], grows: bool) -> Kernel: ...
def build_node(kind: type, data: Any, children: Sequence[Any], /) -> Any: ...
def parse_type(text: str) -> ShapeDtypeStruct: ...
def run_command(words: Sequence[str], trace: Callable[..., Kernel | Lowered]) -> int: ...
def save_safetensors(path: _Path, arrays: dict[str, Any], metadata: dict[str, str] | None = None) -> None: ...
def load_safetensors(path: _Path) -> tuple[dict[str, Array], dict[str, str]]: ...
