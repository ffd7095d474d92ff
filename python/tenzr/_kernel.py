"""Standalone kernels: compiling StableHLO, loading kernel files, and capturing calls."""

from __future__ import annotations

import os

from . import _core
from ._core import Kernel

# Loading a kernel should not pay for importing `typing`.
TYPE_CHECKING: bool = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

__all__ = ["Kernel", "capture", "compile", "load"]

#: Graphviz takes minutes over larger graphs, whose pictures nobody could read.
_MAX_PICTURE_LINES = 3000
_PICTURE_SECONDS = 20


def _host(
    send: Callable[..., object] | None, receive: Callable[[int | None], Any] | None
) -> Callable[[bool, int | None, int], Any]:
    """From a transfer, with its number of results, to its function between lists of arrays."""

    def connect(sends: bool, channel: int | None, count: int) -> Callable[[list[Any]], list[Any]]:
        function = send if sends else receive
        if not callable(function):
            name = "send" if sends else "receive"
            raise TypeError(f"the module needs a function as `{name}`, not {type(function).__name__}")

        def transfer(arrays: list[Any]) -> list[Any]:
            returned = function(channel, *arrays)
            results = list(returned) if isinstance(returned, tuple) else [returned]
            if count and len(results) != count:
                raise TypeError(f"`receive` must return {count} arrays here, but returned {len(results)}")
            return results[:count]

        return transfer

    return connect


def compile(
    source: str | bytes | os.PathLike[str],
    *,
    send: Callable[..., object] | None = None,
    receive: Callable[[int | None], Any] | None = None,
) -> Kernel:
    """Compile StableHLO from any producer into a `Kernel`.

    `source` is the module's text, in the pretty or the generic form; its bytecode; or the path of a file
    with either. A string counts as text if it has a brace or a line break and names no file. The kernel runs
    the function `main`. One result comes back bare, and several as a tuple.

    A module's outfeeds and sends to the host call `send(channel, *arrays)`. Its infeeds and receives call
    `receive(channel)`, which returns an array or a tuple of them. The channel of a feed is None.
    """
    host = None if send is None and receive is None else _host(send, receive)
    if isinstance(source, str) and ("{" in source or "\n" in source or not source):
        if not os.path.isfile(source):
            return _core.compile_module(source.encode(), host)
    if isinstance(source, bytes | bytearray | memoryview):
        return _core.compile_module(bytes(source), host)
    if isinstance(source, str | os.PathLike):
        if host is None:
            return _core.open_kernel(source, True)
        with open(source, "rb") as file:
            return _core.compile_module(file.read(), host)
    raise TypeError(
        f"tenzr.compile takes StableHLO text, bytecode or a path, not {type(source).__name__}; "
        "for a function, use tenzr.jit(f).lower(*args).compile()"
    )


def load(path: str | os.PathLike[str]) -> Kernel:
    """Load a kernel that `Kernel.save` or `tenzr compile` wrote.

    It needs no source function, imports nothing and unpickles nothing. The stored executable is used if it
    was made by this build, for this plugin and processor; otherwise the program is compiled again. That
    executable is native code, so load only files that you trust.
    """
    return _core.open_kernel(path, False)


def jitted(function: Callable[..., Any]) -> Any:
    """The function under `jit`, unless it is already."""
    from ._jit import jit

    return function if hasattr(function, "lower") else jit(function)


def capture(function: Callable[..., Any], /, *args: Any, path: str | os.PathLike[str], **kwargs: Any) -> None:
    """Store one call of `function`, with its program and its arguments, in a kernel file.

    The call is compiled but not run. `tenzr run PATH` or `tenzr.load(path).replay()` runs it, on any machine.
    """
    if not isinstance(function, Kernel):
        traced = jitted(function)
        function = traced.lower(*args, **kwargs).compile()
        args, kwargs = traced._without_statics(*args, **kwargs)
    function._capture(path, args, kwargs)


def picture(dot: str | None, signature: str) -> dict[str, str]:
    """What a notebook shows for a graph, by MIME type. Drawing it takes Graphviz."""
    import shutil
    import subprocess

    if dot is None or dot.count("\n") > _MAX_PICTURE_LINES:
        return {"text/plain": signature}
    if (program := shutil.which("dot")) is None:
        return {"text/plain": f"{signature}\nInstall Graphviz to see its graph.", "text/vnd.graphviz": dot}
    try:
        drawn = subprocess.run(
            [program, "-Tsvg"], input=dot.encode(), capture_output=True, check=True, timeout=_PICTURE_SECONDS
        )
    except subprocess.SubprocessError as error:
        return {"text/plain": f"{signature}\nGraphviz could not draw its graph: {error}"}
    return {"text/plain": signature, "image/svg+xml": drawn.stdout.decode()}
