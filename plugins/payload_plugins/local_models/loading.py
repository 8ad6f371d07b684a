"""Loading a model by its name on Hugging Face or from a folder, once for each worker."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, TypeVar
from weakref import WeakValueDictionary

from pydantic import AfterValidator, Field, ValidationInfo

from payload_processor import PluginContext

_M = TypeVar("_M")
_importing = threading.Lock()  # transformers' lazy imports fail when two threads make them at once


def name_or_folder(source: str, info: ValidationInfo) -> str:
    folder = Path((info.context or {}).get("directory", ""), Path(source).expanduser())
    if folder.is_dir():
        return str(folder.absolute())
    if source.startswith((".", "/", "~")):
        raise ValueError(f"there is no folder {folder}")
    return source


ModelSource = Annotated[str, Field(min_length=1), AfterValidator(name_or_folder)]


class ModelNotLoaded(Exception):
    pass


async def load(context: PluginContext, build: Callable[[str, bool], _M], source: str) -> _M:
    """`build` gets the source, and whether it must do without the network.

    A reloaded config finds the model still there, and one that no config uses any more is freed.
    """
    if find_spec("sentence_transformers") is None:
        raise ModelNotLoaded(f'the model "{source}" needs this package to be installed with its extra `models`')
    loaded: WeakValueDictionary[Any, _M] = context.shared(load, WeakValueDictionary)
    if (known := loaded.get((build, source))) is not None:
        return known
    context.logger.info('loading the model "%s"', source)
    try:
        model = loaded[build, source] = await _in_background(lambda: build(source, context.offline))
    except Exception as error:
        hint = " (nothing is downloaded offline: run `hf download` first)" if context.offline else ""
        raise ModelNotLoaded(f'cannot load the model "{source}"{hint}: {" ".join(str(error).split())}') from error
    return model


def _in_background(build: Callable[[], _M]) -> asyncio.Future[_M]:
    # A worker is one core. PyTorch would otherwise take every core of the node, whatever the container's limit.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # Progress bars and loading reports would break up the lines of the log.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    result: Future[_M] = Future()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            with _importing:
                result.set_result(build())
        except Exception as error:
            result.set_exception(error)

    # Not a pool's thread, for which the process would wait if it were told to stop during a download.
    threading.Thread(target=work, name="loading", daemon=True).start()
    return asyncio.wrap_future(result)
